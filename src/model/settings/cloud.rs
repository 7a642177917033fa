use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{
    domain::Domain,
    names::Name,
    pod::image::{Image, ImagePrefix, Registry},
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
    /// Registries, each as `HOST:PORT`, that builds may reach over plain HTTP.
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
    /// The image that signs builds in to ECR. Defaults to `public.ecr.aws/aws-cli/aws-cli:2.37.1`.
    pub cli_image: Option<Image>,
    /// Defaults to `service.k8s.aws/nlb`. EKS Auto Mode has `eks.amazonaws.com/nlb`. Change it only while no Tunnel is exposed.
    pub load_balancer_class: Option<String>,
    /// What a NodePool's `nodeClass` names. Change it only while there is no NodePool.
    pub node_class: NodeClassKind,
    /// Let NodePools have Spot nodes, which AWS takes back at short notice. Defaults to false.
    pub spot: bool,
    /// When Karpenter replaces a node, such as `480h` or `Never`. Defaults to Karpenter's own, 720h.
    pub expire_after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeClassKind {
    /// Defaults to `karpenter.k8s.aws`. EKS Auto Mode has `eks.amazonaws.com`.
    pub group: Name,
    /// Defaults to `EC2NodeClass`. EKS Auto Mode has `NodeClass`.
    pub kind: String,
}

impl Default for NodeClassKind {
    fn default() -> Self {
        Self { group: Name("karpenter.k8s.aws".into()), kind: "EC2NodeClass".into() }
    }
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
    /// An image with `git`. Defaults to `docker.io/alpine/git:v2.49.1`.
    pub git_image: Option<Image>,
    /// An image with `buildah`. Defaults to `quay.io/buildah/stable:v1.43.5`.
    pub buildah_image: Option<Image>,
    /// The registry of a base image that names none, such as `maven:3`. Defaults to `docker.io`.
    pub search_registry: Option<Registry>,
    /// `Baseline` passes that Pod Security standard, and is the default. `Unconfined` lifts AppArmor and seccomp from
    /// buildah, and `SysAdmin` also gives it that capability, for nodes without user namespaces. Those two
    /// need Pod Security `privileged`.
    pub confinement: Confinement,
    /// An AppArmor profile on the nodes that lets buildah mount. `Baseline` allows one.
    pub app_armor_profile: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Confinement {
    #[default]
    Baseline,
    Unconfined,
    SysAdmin,
}
