# Sends https://USER.notebooks.example.com to the gateway. An Ingress must be in the namespace of its Service.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: notebooks
  namespace: unpin-system
spec:
  ingressClassName: traefik
  tls:
    - hosts: ["*.notebooks.example.com"]
      secretName: notebooks-tls
  rules:
    - host: "*.notebooks.example.com"
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: unpin-gateway, port: {name: http}}
