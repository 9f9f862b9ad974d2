use super::Sym;

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceClaim {
    /// What the pod's containers call it.
    pub name: Sym,
    /// The ResourceClaim. It is `None` until the claim controller has made one from the template.
    pub claim: Option<Sym>,
    /// The ResourceClaimTemplate, if the pod gets a claim of its own.
    pub template: Option<Sym>,
}

/// One container's request for a resource whose name has a domain, like `example.com/gpu`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExtendedRequest {
    /// The container's name.
    pub container: Sym,
    /// It decides which other containers run at the same time.
    pub role: ContainerRole,
    /// With its domain.
    pub resource: Sym,
    /// In whole units, and at least 1.
    pub amount: i64,
}

/// When a container runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContainerRole {
    /// It ends before the next one starts.
    Init,
    /// An init container that keeps running.
    Sidecar,
    /// One of `spec.containers`.
    Main,
}
