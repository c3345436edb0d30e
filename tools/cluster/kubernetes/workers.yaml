apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
    spec:
      automountServiceAccountToken: false
      # On SIGTERM a worker finishes its jobs. This covers the coordinator's --job-timeout.
      terminationGracePeriodSeconds: 630
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: kiln
          args:
            - worker
            - --farm=tcp://coordinator:7070
            - --key=/etc/kiln/worker.key
            - --jobs=$(CPUS)
            - --job-memory=2GiB
            - --no-measure
            - --ready-file=/tmp/ready
          env:
            - name: CPUS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          readinessProbe:
            exec:
              command: [test, -e, /tmp/ready]
            periodSeconds: 5
          resources:
            requests: {cpu: "4", memory: 2Gi}
            limits: {memory: 9Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/kiln, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: key
          secret: {secretName: worker-key, defaultMode: 0440}
        - {name: scratch, emptyDir: {}}
---
# It needs prometheus-adapter, or another server of the custom metrics API.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: workers
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: workers}
  minReplicas: 1
  maxReplicas: 50
  metrics:
    - type: Object
      object:
        describedObject: {apiVersion: v1, kind: Pod, name: coordinator-0}
        metric: {name: kiln_jobs_waiting}
        target: {type: AverageValue, averageValue: "16"}
    # So that busy workers stay when the queue is empty.
    - type: Object
      object:
        describedObject: {apiVersion: v1, kind: Pod, name: coordinator-0}
        metric: {name: kiln_jobs_running}
        target: {type: AverageValue, averageValue: "4"}
