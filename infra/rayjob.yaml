# One job on a cluster of its own, which ends with it. See docs/deploying.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: transprompt-qqp-snli
spec:
  entrypoint: transprompt fit --config examples/full/qqp-snli.yaml --out s3://BUCKET/qqp-snli
  backoffLimit: 5  # each retry resumes from the checkpoint
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      enableIngress: false
      rayStartParams:
        num-cpus: "0"  # the head runs the driver alone
      template:
        spec:
          containers:
            - name: head
              image: transprompt:0.1.0  # where you pushed it
              envFrom:
                - secretRef:
                    name: transprompt-s3
              resources:
                limits: {cpu: "8", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 1  # nodes of eight GPUs, since gradients cross a node far faster than a network
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: transprompt:0.1.0  # where you pushed it
                envFrom:
                  - secretRef:
                      name: transprompt-s3
                resources:
                  limits: {cpu: "48", memory: 192Gi, nvidia.com/gpu: "8"}
