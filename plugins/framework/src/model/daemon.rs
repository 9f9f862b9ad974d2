use super::Pod;

impl Pod {
    /// Whether the pod can run only on its own node: a DaemonSet's pod, or the mirror of a static pod.
    #[inline]
    pub fn is_daemon(&self) -> bool {
        self.shape.controller.as_ref().is_some_and(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"))
    }
}
