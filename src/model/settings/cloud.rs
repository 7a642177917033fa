use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{
    domain::Domain,
    image::{Image, ImagePrefix},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cloud {
    /// Change it only while there is no NodePool and no exposed Tunnel. Defaults to `local`.
    pub provider: Provider,
    /// For the `local` provider.
    pub local: Local,
    /// For the `aws` provider.
    pub aws: Aws,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    #[default]
    Local,
    Aws,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Local {
    /// How the pods of Proxies, Functions and builds resolve names.
    pub dns: Dns,
    /// Registries, each as `HOST:PORT`, that builds push to over plain HTTP.
    pub insecure_registries: Vec<ImagePrefix>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dns {
    /// Search domains, after the cluster's own.
    pub searches: Vec<Domain>,
    /// A name with this many dots is tried as it is before the search domains.
    pub ndots: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Aws {
    /// The IAM role of the `tollgate-build` service account. Leave it out with EKS Pod Identity.
    pub build_role_arn: Option<String>,
    /// The image that signs builds in to ECR. Defaults to `public.ecr.aws/aws-cli/aws-cli:latest`.
    pub cli_image: Option<Image>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExposeSettings {
    /// Let Tunnels have `spec.expose`. Defaults to false.
    pub enabled: bool,
    /// Let them have `spec.expose.public`. Defaults to false.
    pub public: bool,
    /// `spec.expose.hostname` must be one of these or under one. Without any, it is refused.
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Builds {
    /// An image with `git`. Defaults to `docker.io/alpine/git:latest`; pin one of your own.
    pub git_image: Option<Image>,
    /// An image with `buildah`. Defaults to `quay.io/buildah/stable:latest`; pin one of your own.
    pub buildah_image: Option<Image>,
}
