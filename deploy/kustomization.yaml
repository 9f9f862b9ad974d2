apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - chart/crds/podgroup-crd.yaml
  # Do not edit this one. It is the chart with its default values:
  #   helm template berth deploy/chart --namespace berth-system > deploy/rendered.yaml
  - rendered.yaml
# No image is published: build the Dockerfile, and name the result here.
images:
  - name: berth
    newName: berth
