apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coordinator
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: coordinator
