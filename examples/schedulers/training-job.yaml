# Four workers, which start once their ring is booked and installed.
apiVersion: fabric.weft/v1
kind: FabricIntent
metadata: {name: train}
spec:
  groups:
    workers:
      podSelector: {matchLabels: {app: train}}
      minPods: 4
  collective: ring
  hosts: workers
  bandwidth: 100Gbps
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: train}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: train-waits}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weft-waiter}
subjects:
  - {kind: ServiceAccount, name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {app: train}
    spec:
      serviceAccountName: train
      restartPolicy: Never
      # The fabric accepts only the addresses of the node's NICs.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      volumes: [{name: weft, emptyDir: {}}]
      initContainers:
        - name: network
          image: registry.example/weft:0.1.0
          command: [weft, kubernetes, wait, train, --env-file, /weft/env]
          volumeMounts: [{name: weft, mountPath: /weft}]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
      containers:
        - name: worker
          image: registry.example/trainer:1
          command: [sh, -c, '. /weft/env && exec "$@"', sh]
          args: [python, train.py]
          volumeMounts: [{name: weft, mountPath: /weft}]
          resources:
            limits: {nvidia.com/gpu: 8}
