//! How near two devices of one node are, in the terms of `nvidia-smi topo -m`.

use std::fmt;

use gpuinv_proto::v1::{Attachment, GpuFacts, LinkEnd, LinkKind, PeerLink};

/// What the path between two PCI devices crosses, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    /// One PCIe switch.
    Pix,
    /// Several PCIe switches.
    Pxb,
    /// One host bridge.
    Phb,
    /// Host bridges of one NUMA node.
    Node,
    /// The link between NUMA nodes.
    Sys,
}

/// The fastest connection between two GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    /// This many NVLinks, direct or through NVSwitches.
    NvLink(u32),
    Xgmi,
    Pcie(Distance),
}

/// `None` when too little is known about the devices' locations.
pub fn distance(a: &Attachment, b: &Attachment) -> Option<Distance> {
    let shared = a.path.iter().zip(&b.path).take_while(|(a, b)| a == b).count();
    // A switch shows as its upstream port, which both share, and one downstream port for each.
    let one_switch = a.path.len() <= shared + 1 && b.path.len() <= shared + 1;
    let across = |is_local: bool| if is_local { Distance::Node } else { Distance::Sys };
    match shared {
        2.. if one_switch => Some(Distance::Pix),
        2.. => Some(Distance::Pxb),
        1 => Some(Distance::Phb),
        0 if a.path.is_empty() || b.path.is_empty() => None,
        0 => match (a.numa, b.numa, &a.sockets[..], &b.sockets[..]) {
            (Some(a), Some(b), ..) => Some(across(a == b)),
            (.., [a], [b]) => Some(across(a == b)),
            _ => None,
        },
    }
}

/// How many of a GPU's links of one kind are up and pass the test `leads`.
pub fn active_links(gpu: &GpuFacts, kind: LinkKind, leads: impl Fn(&PeerLink) -> bool) -> u32 {
    let links = gpu.links.iter().filter(|link| link.active && link.kind() == kind && leads(link));
    links.fold(0, |total, link| total.saturating_add(link.count))
}

/// How many NVLink and XGMI links are up.
pub fn links_up(gpu: &GpuFacts) -> u32 {
    let of_kind = |kind| active_links(gpu, kind, |_| true);
    of_kind(LinkKind::Nvlink).saturating_add(of_kind(LinkKind::Xgmi))
}

pub fn connection(a: &GpuFacts, b: &GpuFacts) -> Option<Connection> {
    let direct =
        |kind| active_links(a, kind, |link| link.peer_pci.is_some() && link.peer_pci == b.pci);
    let switched =
        |gpu| active_links(gpu, LinkKind::Nvlink, |link| link.far_end() == LinkEnd::Switch);
    match direct(LinkKind::Nvlink).saturating_add(switched(a).min(switched(b))) {
        0 if direct(LinkKind::Xgmi) > 0 => Some(Connection::Xgmi),
        0 => distance(a.attachment.as_ref()?, b.attachment.as_ref()?).map(Connection::Pcie),
        links => Some(Connection::NvLink(links)),
    }
}

impl Distance {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Pix, Self::Pxb, Self::Phb, Self::Node, Self::Sys]
            .into_iter()
            .find(|distance| distance.to_string() == name)
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pix => "PIX",
            Self::Pxb => "PXB",
            Self::Phb => "PHB",
            Self::Node => "NODE",
            Self::Sys => "SYS",
        })
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NvLink(links) => write!(f, "NV{links}"),
            Self::Xgmi => f.write_str("XGMI"),
            Self::Pcie(distance) => distance.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(path: &str, numa: Option<u32>) -> Attachment {
        Attachment {
            path: path.split(' ').map(Into::into).collect(),
            numa,
            ..Attachment::default()
        }
    }

    fn linked(pci: &str, end: LinkEnd, peer: Option<&str>, count: u32) -> GpuFacts {
        let kind = LinkKind::Nvlink.into();
        let link = PeerLink {
            kind,
            active: true,
            count,
            far_end: end.into(),
            peer_pci: peer.map(Into::into),
        };
        GpuFacts {
            pci: Some(pci.into()),
            links: vec![link],
            attachment: Some(at("host", None)),
            ..GpuFacts::default()
        }
    }

    #[test]
    fn distance_follows_the_bridges_between() {
        let gpu = at("host root up down", Some(0));
        for (other, expected) in [
            (at("host root up down2", Some(0)), Some(Distance::Pix)),
            (at("host root up down2 up2 down3", Some(0)), Some(Distance::Pxb)),
            (at("host root2", Some(0)), Some(Distance::Phb)),
            (at("host2 root2", Some(0)), Some(Distance::Node)),
            (at("host2 root2", Some(1)), Some(Distance::Sys)),
            (at("host2 root2", None), None),
            (Attachment::default(), None),
        ] {
            assert_eq!(distance(&gpu, &other), expected, "{other:?}");
            assert_eq!(distance(&other, &gpu), expected, "{other:?}");
        }
    }

    #[test]
    fn nvlinks_count_through_a_switch_by_the_weaker_side() {
        let (a, b) =
            (linked("a", LinkEnd::Switch, None, 18), linked("b", LinkEnd::Switch, None, 17));
        assert_eq!(connection(&a, &b), Some(Connection::NvLink(17)));
    }

    #[test]
    fn a_bridge_joins_its_own_pair_only() {
        let a = linked("a", LinkEnd::Gpu, Some("b"), 12);
        assert_eq!(
            connection(&a, &linked("b", LinkEnd::Gpu, Some("a"), 12)),
            Some(Connection::NvLink(12))
        );
        assert_eq!(
            connection(&a, &linked("c", LinkEnd::Gpu, Some("d"), 12)),
            Some(Connection::Pcie(Distance::Phb))
        );
    }
}
