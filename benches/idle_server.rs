//! Routes that do nothing, on Tollgate's own server.

use std::sync::Arc;

use axum::{Router, body::Bytes, http::header::CONTENT_TYPE, routing::post};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::http::{Server, Shutdown};

pub const PORT: u16 = 9445;

#[derive(serde::Deserialize)]
struct Review {
    request: Request,
}

#[derive(serde::Deserialize)]
struct Request {
    uid: String,
}

fn allow(uid: &str, more: &str) -> ([(axum::http::HeaderName, &'static str); 1], String) {
    let answer = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true{more}}}}}"#
    );
    ([(CONTENT_TYPE, "application/json")], answer)
}

fn uid(review: &[u8]) -> String {
    serde_json::from_slice::<Review>(review).unwrap().request.uid
}

/// `/nothing` reads the body and ignores it. `/allow` also finds the uid, as the API server requires.
/// `/replay` adds the ready-made patch in the directory.
#[tokio::main]
pub async fn serve(directory: &str) {
    let chain = vec![CertificateDer::from_pem_file(format!("{directory}/tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(format!("{directory}/tls.key")).unwrap();
    #[allow(deprecated)]
    let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let patch = std::fs::read(format!("{directory}/patch")).unwrap();
    let patch = format!(r#","patchType":"JSONPatch","patch":{}"#, serde_json::json!(k8s_openapi::ByteString(patch)));
    let router = Router::new()
        .route("/nothing", post(async |_: Bytes| allow("", "")))
        .route("/allow", post(async |body: Bytes| allow(&uid(&body), "")))
        .route("/replay", post(async move |body: Bytes| allow(&uid(&body), &patch)));
    let listener = tokio::net::TcpListener::bind(("0.0.0.0", PORT)).await.unwrap();
    let server =
        Server { router, tls: Some(Arc::new(tls).into()), shutdown: Shutdown::default(), uses_file_reserve: false };
    tokio::spawn(server.run(listener)).await.unwrap();
}
