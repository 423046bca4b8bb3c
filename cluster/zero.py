"""The training loop's engine under DeepSpeed ZeRO. It needs a process group, and nothing of Ray."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import functional

from transprompt.config import Settings
from transprompt.model.network import PromptModel
from transprompt.training.engine import MOMENTS, Engine, Step, Tensors

# DeepSpeed's default of 500 million elements is allocated whatever the size of the model.
_BUCKET_ELEMENTS = 25_000_000


class ZeroEngine(Engine):
    def __init__(self, model: PromptModel, settings: Settings, stage: int) -> None:
        # DeepSpeed picks its accelerator as it is imported.
        os.environ["DS_ACCELERATOR"] = model.device.type
        import deepspeed

        # Otherwise every start on a CPU compiles this extension, and fails where there is no compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        super().__init__(model, settings)
        self.rank, self.world_size, self.stage = dist.get_rank(), dist.get_world_size(), stage
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": settings.accumulation,
            "gradient_clipping": settings.max_grad_norm,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": _BUCKET_ELEMENTS,
                "allgather_bucket_size": _BUCKET_ELEMENTS,
            },
        }
        self.engine, *_ = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)

    @torch.enable_grad()
    def take(self, parts: list[Step], rate_factor: float) -> torch.Tensor:
        self._set_rates(rate_factor)
        losses = []
        for part in parts:
            loss = part.to(self.model.device).loss(self.engine, self.settings.entropy_reward)
            # DeepSpeed averages over the ranks and the passes, and these losses are parts of a sum.
            self.engine.backward(loss * self.world_size * len(parts))
            self.engine.step()
            losses.append(loss.detach())
        total = torch.stack(losses).sum()
        dist.all_reduce(total)
        return total

    def agree(self, verdict: bool) -> bool:
        shared = torch.tensor(int(verdict), device=self.model.device)
        dist.broadcast(shared, 0)
        return bool(shared)

    def weights(self) -> Tensors:
        import deepspeed

        with deepspeed.zero.GatheredParameters(list(self.trainable.values())):
            return super().weights() if self.rank == 0 else {}

    def moments(self) -> Tensors:
        from deepspeed.utils import safe_get_full_optimizer_state

        self._link_moments()
        gathered = (
            (f"{name}/{key}", safe_get_full_optimizer_state(weight, key))
            for name, weight in self.trainable.items()
            for key in MOMENTS
        )
        return {name: moment.to("cpu", copy=True) for name, moment in gathered if self.rank == 0}

    def restore(self, weights: Tensors, moments: Tensors, step: int, any_step: list[Step]) -> None:
        # A step at rate 0 makes the optimiser's state. Another copies the shards into the weights that run.
        self.take(any_step, 0)
        for name, weight in self.trainable.items():
            self._set_shard(weight, weights[name], None)
        self.take(any_step, 0)
        self._link_moments()
        for name, weight in self.trainable.items():
            for key in MOMENTS:
                self._set_shard(weight, moments.get(f"{name}/{key}", torch.zeros_like(weights[name])), key)
        for state in self.optimizer.state.values():
            state["step"].fill_(step)

    def _link_moments(self) -> None:
        # Stages 1 and 2 link them to the weights by themselves only for the first group of weights.
        if self.stage < 3:
            self.engine.optimizer._relink_hp_params_optimizer_state()

    def _set_shard(self, weight: Any, whole: torch.Tensor, moment: str | None) -> None:
        """Keeps this rank's part of `whole`, as the weight or as one of its moments."""
        whole = whole.to(self.model.device)
        if self.stage < 3:
            weight.set_full_hp_param(whole, moment)
            return
        # Stage 3's own setter fails where the ranks do not divide the weight's size.
        shards = functional.pad(whole.flatten(), (0, -whole.numel() % self.world_size)).view(self.world_size, -1)
        self.engine.optimizer.set_local_hp_param(shards[self.rank], weight, moment)
