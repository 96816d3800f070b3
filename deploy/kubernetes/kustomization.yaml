apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crd.yaml, operator.yaml, rbac.yaml]
images:
  # Put here the image that you built from the Dockerfile.
  - {name: weft, newName: registry.example/weft, newTag: 0.1.0}
