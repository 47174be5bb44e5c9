//! The TLS algorithms of the webhook server and of the client.
//!
//! The API server opens connections to a webhook by the hundred in a burst, and a handshake costs
//! both sides several times more on P-384 than on X25519 or P-256. rustls and rcgen would choose P-384.

use std::sync::Arc;

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{
        CryptoProvider, SupportedKxGroup,
        ring::kx_group::{SECP256R1, SECP384R1, X25519},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};

pub const KEY_ALGORITHM: &rcgen::SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

/// A rustls server picks P-384 whenever both sides have it, whatever their order. Go sends its key
/// share for X25519, or for P-256 in FIPS mode.
pub fn for_server() -> CryptoProvider {
    provider(vec![X25519, SECP256R1])
}

pub fn for_client() -> CryptoProvider {
    provider(vec![X25519, SECP256R1, SECP384R1])
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but kube and rcgen already link it")]
fn provider(kx_groups: Vec<&'static dyn SupportedKxGroup>) -> CryptoProvider {
    CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() }
}

/// Takes any certificate, as a kubelet's probe does: a pod's rarely names its IP.
pub fn unverified_client() -> Result<ClientConfig, Error> {
    let provider = Arc::new(for_client());
    let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms.supported_schemes()));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct AnyCertificate(Vec<SignatureScheme>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
