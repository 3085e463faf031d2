//! Where the API server keeps our MutatingWebhookConfiguration.

pub const WEBHOOK_CONFIGURATION: &str = "rayquota";

pub fn path() -> String {
    let all = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    format!("{all}/{WEBHOOK_CONFIGURATION}")
}
