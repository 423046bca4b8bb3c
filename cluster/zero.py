"""The training loop's engine under DeepSpeed ZeRO. It needs a process group, and nothing of Ray."""

import os

import torch
import torch.distributed as dist

from transprompt.config import Settings
from transprompt.model.network import PromptModel
from transprompt.training.engine import Engine, Step, make_optimizer, set_rates

# DeepSpeed's default of 500 million elements is allocated whatever the size of the model.
_BUCKET_ELEMENTS = 25_000_000


class ZeroEngine(Engine):
    def __init__(self, model: PromptModel, settings: Settings, stage: int) -> None:
        # DeepSpeed picks its accelerator as it is imported.
        os.environ["DS_ACCELERATOR"] = model.device.type
        import deepspeed

        # Otherwise every start on a CPU compiles this extension, and fails where there is no compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.model, self.settings, self.optimizer = model, settings, make_optimizer(model, settings)
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": settings.max_grad_norm,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": _BUCKET_ELEMENTS,
                "allgather_bucket_size": _BUCKET_ELEMENTS,
            },
        }
        self.engine, *_ = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)

    def take(self, step: Step, rate_factor: float) -> torch.Tensor:
        set_rates(self.optimizer, rate_factor)
        loss = step.to(self.model.device).loss(self.engine, self.settings.entropy_weight)
        # DeepSpeed averages the ranks' gradients, and their losses are parts of a sum.
        self.engine.backward(loss * self.world_size)
        self.engine.step()
        return loss.detach()

    def weights(self) -> dict[str, torch.Tensor]:
        """All ranks call this. Rank 0 gets the whole trainable weights."""
        import deepspeed

        with deepspeed.zero.GatheredParameters([weight for weight in self.model.parameters() if weight.requires_grad]):
            return self.model.trainable_weights() if self.rank == 0 else {}
