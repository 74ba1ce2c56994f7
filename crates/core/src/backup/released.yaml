---
apiVersion: widget.example/v1
kind: Widget
metadata:
  annotations: {}
  name: mine
  namespace: default
spec:
  colour: "no"
  size: 3
status:
  phase: Running
---
apiVersion: widget.example/v1
kind: Widget
metadata:
  labels:
    team: a
  name: other
  namespace: default
spec:
  colour: |
    red
    ---
    and é
