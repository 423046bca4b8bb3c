# All the training rows of SNLI. The batch is meant for eight GPUs.
tasks: [SNLI]
model: FacebookAI/roberta-base
epochs: 3
batch_size: 512
learning_rate: 5.0e-5
max_length: 128
test_rows: 10000
