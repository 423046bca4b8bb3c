# Ray's cluster launcher on AWS. See docs/deploying.md.
cluster_name: transprompt
auth_mode: token
max_workers: 8

provider:
  type: aws
  region: us-east-1
  # The security group that Ray makes opens SSH alone.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: transprompt:0.1.0  # where you pushed it
  container_name: transprompt

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: transprompt-head}  # may start instances, and use the bucket
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: p4d.24xlarge  # eight GPUs
      IamInstanceProfile: {Name: transprompt-worker}  # may use the bucket
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}

# The image has all else. The head's autoscaler needs boto3.
setup_commands: []
head_setup_commands:
  - pip install --user --constraint /opt/transprompt/constraints.txt boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
