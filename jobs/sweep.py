from jobs.tms import Tms
from jobs.training import SweepFlags


class Sweep(SweepFlags, Tms):
    """Adapt a meta-learner to all the tasks at once under Ray Tune, and keep each task's best model."""

    name = "sweep"

    def run(self) -> None:
        self.adapt(self.rates)


main = Sweep.main

if __name__ == "__main__":
    main()
