apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  # A standby turns peers away, and they connect again until they reach the leader. So the service
  # must have both pods, and no session affinity.
  publishNotReadyAddresses: false
  sessionAffinity: None
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 5
  template:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: coordinator
      containers:
        - name: coordinator
          args:
            - coordinator
            - --store=/var/lib/kiln/store
            - --listen=tcp://0.0.0.0:7070
            - --http=0.0.0.0:9090
            - --blobs=$(BLOBS)
            - --database=$(DATABASE)
            - --farm-secret=/etc/kiln/farm.secret
          envFrom:
            - configMapRef: {name: engines}
            # PGPASSWORD, and AWS's keys unless the pod has a role.
            - secretRef: {name: engine-credentials}
          # A pod is ready once it has read the database, whether or not it leads. It stays so while
          # an engine is away, so that peers can be told why they wait. Starting it again would not
          # bring the engine back, so the other probes stay on /metrics.
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          volumeMounts:
            - {name: farm-secret, mountPath: /etc/kiln, readOnly: true}
      volumes:
        # It is only a cache, so a pod can move to any node.
        - {name: store, emptyDir: {}}
        - name: farm-secret
          secret: {secretName: farm-secret, defaultMode: 0440}
