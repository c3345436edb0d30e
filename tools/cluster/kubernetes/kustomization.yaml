apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kiln
resources:
  - namespace.yaml
  - coordinator.yaml
  - workers.yaml
labels:
  - pairs:
      app.kubernetes.io/name: kiln
    includeSelectors: true
images:
  # Add newName, with the registry that has your image.
  - name: kiln
    newTag: 0.2.0
