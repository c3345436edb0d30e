# A farm with two coordinators, on a PostgreSQL and an S3 that you already run. docs/clusters.md has
# the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kiln
resources:
  - ../kubernetes
  - disruption-budget.yaml
configMapGenerator:
  # These become the coordinators' variables, so AWS_ENDPOINT_URL and PGSSLMODE can go here too.
  - name: engines
    literals:
      - BLOBS=s3://models/kiln
      - DATABASE=postgresql://kiln@postgres.example.com/kiln
      - AWS_REGION=us-east-1
patches:
  - path: coordinator.yaml
  - target: {kind: StatefulSet, name: coordinator}
    patch: |
      - {op: remove, path: /spec/volumeClaimTemplates}
  # Either pod may lead, and a standby counts no jobs, so the adapter must add up the service's pods.
  - target: {kind: HorizontalPodAutoscaler, name: workers}
    patch: |
      - {op: replace, path: /spec/metrics/0/object/describedObject, value: {apiVersion: v1, kind: Service, name: coordinator}}
      - {op: replace, path: /spec/metrics/1/object/describedObject, value: {apiVersion: v1, kind: Service, name: coordinator}}
