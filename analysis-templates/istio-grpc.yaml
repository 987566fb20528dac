# A failed gRPC call usually has HTTP status 200, so its own status is read too.
# The success rate is the worse of two reports: the caller's, which has the requests that never reached a pod, and that of
# the pod's own sidecar, which has the attempts that were retried. A sidecar reports under the oldest Service that selects
# its pod, so its series are picked by workload. They may be of any port, so they can lower the rate but never make up for
# missing requests. Code 0 means that no response was sent.
apiVersion: tidegate.dev/v1alpha1
kind: AnalysisTemplate
metadata:
  name: istio-grpc
spec:
  description: Success rate and latency of gRPC calls in Istio
  sharedWith: ["*"]
  parameters:
    - name: minSuccessRate
      default: 99
      description: The lowest passing share of successes, in percent.
    - name: maxLatencyMs
      default: 500
      description: The highest passing latency, in milliseconds.
    - name: quantile
      default: 0.99
      description: The quantile that maxLatencyMs applies to.
    - name: intervalSeconds
      default: 60
      description: How far back a check looks. Make it at least four scrapes.
    - name: reporter
      default: source
      description: Whose report to use, of source, destination (if callers have no sidecar) and waypoint.
    - name: failureCodes
      default: 2|4|12|13|14|15
      description: A regular expression for the gRPC codes that blame the server.
    - name: clusterLabel
      default: cluster
      description: The label with the member's name. Series without it match too.
    - name: minRequests
      default: 0
      description: With fewer of the canary's requests in the interval, there is no data.
    - name: initialDelaySeconds
      default: 0
      description: How long after a wave's first traffic it starts.
    - name: onNoData
      default: wait
      description: What no data means, of wait, pass and fail.
    - name: dryRun
      default: false
      description: Only reports the result.
  metrics:
    - name: istio-grpc-success-rate
      intervalSeconds: "{{ parameters.intervalSeconds }}"
      thresholdRange: {min: "{{ parameters.minSuccessRate }}"}
      minRequests: "{{ parameters.minRequests }}"
      initialDelaySeconds: "{{ parameters.initialDelaySeconds }}"
      onNoData: "{{ parameters.onNoData }}"
      dryRun: "{{ parameters.dryRun }}"
      customMetric:
        query: |-
          clamp_max(
            (
              sum(
                istio_requests_total{
                  destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
                  reporter="{{ parameters.reporter }}", request_protocol="grpc", response_code!~"0|5..",
                  grpc_response_status!~"{{ regex parameters.failureCodes }}",
                  {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                } unless last_over_time(istio_requests_total{
                  destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
                  reporter="{{ parameters.reporter }}", request_protocol="grpc", response_code!~"0|5..",
                  grpc_response_status!~"{{ regex parameters.failureCodes }}",
                  {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                }[10m] offset {{ interval }}) or increase(istio_requests_total{
                  destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
                  reporter="{{ parameters.reporter }}", request_protocol="grpc", response_code!~"0|5..",
                  grpc_response_status!~"{{ regex parameters.failureCodes }}",
                  {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                }[{{ interval }}])
              ) or vector(0)
            ) / (
              sum(
                istio_requests_total{
                  destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
                  reporter="{{ parameters.reporter }}", request_protocol="grpc",
                  {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                } unless last_over_time(istio_requests_total{
                  destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
                  reporter="{{ parameters.reporter }}", request_protocol="grpc",
                  {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                }[10m] offset {{ interval }}) or increase(istio_requests_total{
                  destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
                  reporter="{{ parameters.reporter }}", request_protocol="grpc",
                  {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                }[{{ interval }}])
              ) > 0
            ) * 100,
            scalar(
              (
                sum(
                  istio_requests_total{
                    destination_service_namespace="{{ namespace }}", destination_workload="{{ name }}-canary",
                    destination_service_name!~"InboundPassthrough.*",
                    reporter="destination", request_protocol="grpc", response_code!~"0|5..",
                    grpc_response_status!~"{{ regex parameters.failureCodes }}",
                    {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                  } unless last_over_time(istio_requests_total{
                    destination_service_namespace="{{ namespace }}", destination_workload="{{ name }}-canary",
                    destination_service_name!~"InboundPassthrough.*",
                    reporter="destination", request_protocol="grpc", response_code!~"0|5..",
                    grpc_response_status!~"{{ regex parameters.failureCodes }}",
                    {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                  }[10m] offset {{ interval }}) or increase(istio_requests_total{
                    destination_service_namespace="{{ namespace }}", destination_workload="{{ name }}-canary",
                    destination_service_name!~"InboundPassthrough.*",
                    reporter="destination", request_protocol="grpc", response_code!~"0|5..",
                    grpc_response_status!~"{{ regex parameters.failureCodes }}",
                    {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                  }[{{ interval }}])
                ) or vector(0)
              ) / (
                sum(
                  istio_requests_total{
                    destination_service_namespace="{{ namespace }}", destination_workload="{{ name }}-canary",
                    destination_service_name!~"InboundPassthrough.*",
                    reporter="destination", request_protocol="grpc",
                    {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                  } unless last_over_time(istio_requests_total{
                    destination_service_namespace="{{ namespace }}", destination_workload="{{ name }}-canary",
                    destination_service_name!~"InboundPassthrough.*",
                    reporter="destination", request_protocol="grpc",
                    {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                  }[10m] offset {{ interval }}) or increase(istio_requests_total{
                    destination_service_namespace="{{ namespace }}", destination_workload="{{ name }}-canary",
                    destination_service_name!~"InboundPassthrough.*",
                    reporter="destination", request_protocol="grpc",
                    {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
                  }[{{ interval }}])
                ) > 0
              ) * 100
              or vector(100)
            )
          )
    - name: istio-grpc-latency
      intervalSeconds: "{{ parameters.intervalSeconds }}"
      thresholdRange: {max: "{{ parameters.maxLatencyMs }}"}
      minRequests: "{{ parameters.minRequests }}"
      initialDelaySeconds: "{{ parameters.initialDelaySeconds }}"
      onNoData: "{{ parameters.onNoData }}"
      dryRun: "{{ parameters.dryRun }}"
      customMetric:
        query: |-
          histogram_quantile({{ parameters.quantile }}, sum by (le) (rate(istio_request_duration_milliseconds_bucket{
            destination_service_namespace="{{ namespace }}", destination_service_name="{{ service }}-canary",
            reporter="{{ parameters.reporter }}", request_protocol="grpc",
            {{ parameters.clusterLabel }}=~"{{ clusterName }}|"
          }[{{ interval }}])))
