//! The chart series of the corpus.

/// Calls a macro with each series: a test's name, its charts in order, their namespace, and the versions.
macro_rules! for_each_chart_series {
    ($series:ident) => {
        $series! {
            argo_cd: ["argo-cd"], "argocd", ["9.7.1", "10.1.1"];
            cert_manager: ["cert-manager"], "cert-manager", ["v1.19.6", "v1.20.3"];
            cloudnative_pg: ["cloudnative-pg"], "cnpg-system", ["0.27.1", "0.28.3", "0.29.0"];
            crossplane: ["crossplane"], "crossplane-system", ["2.2.4", "2.3.4"];
            envoy_gateway: ["gateway-helm"], "envoy-gateway-system", ["v1.8.3", "v1.9.0"];
            external_secrets: ["external-secrets"], "external-secrets", ["2.8.0", "2.9.0"];
            istio: ["base", "istiod"], "istio-system", ["1.29.6", "1.30.3"];
            keda: ["keda"], "keda", ["2.19.0", "2.20.2"];
            kube_prometheus_stack: ["kube-prometheus-stack"], "monitoring", ["87.21.0", "88.5.0"];
            kyverno: ["kyverno"], "kyverno", ["3.7.2", "3.8.2"];
            longhorn: ["longhorn"], "longhorn-system", ["1.11.3", "1.12.1"];
            mariadb: ["mariadb-operator-crds", "mariadb-operator"], "mariadb", ["26.3.0", "26.6.0"];
            opentelemetry: ["opentelemetry-operator"], "opentelemetry", ["0.120.0", "0.122.0"];
            strimzi: ["strimzi-kafka-operator"], "kafka", ["0.51.0", "1.0.0", "1.2.0"];
            velero: ["velero"], "velero", ["11.4.0", "12.1.0"];
            zalando_postgres: ["postgres-operator"], "postgres", ["1.14.0", "1.15.1", "2.0.1"];
        }
    };
}

pub(crate) use for_each_chart_series;
