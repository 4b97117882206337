# Promotes a rollout only if specs/slo.bbs finds its service within the error budget.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: bbstream
spec:
  args:
    - name: service
    - name: token
      valueFrom:
        secretKeyRef: { name: bbstream, key: BBSTREAM_HTTP_TOKEN }
  metrics:
    - name: within-budget
      initialDelay: 10m
      interval: 30s
      count: 1
      # Argo takes a 412 for an error, and asks again. The third in a row aborts the rollout.
      consecutiveErrorLimit: 2
      successCondition: result == true
      provider:
        web:
          method: POST
          url: http://bbstream:9464/api/specs/slo/check
          headers:
            - { key: Authorization, value: "Bearer {{args.token}}" }
            - { key: Content-Type, value: application/json }
          jsonBody:
            require: n over 10m >= 500 and P(burn > 6) over 10m < 0.1
            key.service: "{{args.service}}"
          jsonPath: "{$.pass}"
