use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

/// Certificates start this many seconds early, for API servers whose clocks are behind.
pub const BACKDATE: i64 = 300;

/// In PEM.
pub struct Issued {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

/// A new CA and one certificate for `host`. The CA's key is thrown away, so nothing else can ever be signed with it.
pub fn issue(host: &str, now: i64, lifetime: i64) -> Result<Issued, rcgen::Error> {
    let params = |names: Vec<String>, common_name: String| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before = OffsetDateTime::UNIX_EPOCH + Duration::seconds(now - BACKDATE);
        params.not_after = OffsetDateTime::UNIX_EPOCH + Duration::seconds(now + lifetime);
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = params(Vec::new(), format!("Tollgate CA {now}"))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut leaf = params(vec![host.into()], "Tollgate".into())?;
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Issued { ca: authority.pem(), certificate: leaf.signed_by(&key, &authority)?.pem(), key: key.serialize_pem() })
}
