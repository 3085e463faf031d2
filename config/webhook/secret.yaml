# Shipped empty, so that rayquota needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: rayquota-webhook-certificates
