# rayquota reads its configuration at start. This makes kubectl replace the pods when the trial ends.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rayquota
  namespace: rayquota-system
spec:
  template:
    metadata:
      annotations:
        rayquota.dev/trial: "true"
