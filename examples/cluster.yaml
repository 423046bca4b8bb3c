# A short run through every engine: two ZeRO workers, the scoring pool and Tune.
workers: 2
sweep: true
rates: [1.0e-5, 3.0e-5]
epochs: 4
