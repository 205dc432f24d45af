//! Keeps a request that passes a layer twice from waiting for its own lock or permit.

use std::sync::Arc;

use http::Extensions;
use http::request::Parts;
use smallvec::SmallVec;

use crate::lock::locker::token::Mode;
use crate::naming::LayerKeys;

/// A request extension: what the outer layers have taken.
#[derive(Clone, Default)]
pub(super) struct Taken(SmallVec<[Claim; 1]>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    Lock(Mode),
    Permit { limit: u32, reserve: u32 },
}

#[derive(Clone)]
struct Claim {
    /// Layers of one kind and name have the same.
    layers: Arc<LayerKeys>,
    name: SmallVec<[u8; 48]>,
    demand: Demand,
}

impl Taken {
    /// Says how an outer layer holds `name`. Unless that is as `demand` asks, it notes this one.
    pub(super) fn note(
        request: &mut Parts,
        layers: &Arc<LayerKeys>,
        name: &[u8],
        demand: Demand,
    ) -> Option<Demand> {
        let claims = &mut request.extensions.get_or_insert_default::<Self>().0;
        let is_same = |it: &&Claim| Arc::ptr_eq(&it.layers, layers) && *it.name == *name;
        let outer = claims.iter().rfind(is_same).map(|claim| claim.demand);
        if outer != Some(demand) {
            let (layers, name) = (Arc::clone(layers), name.into());
            claims.push(Claim {
                layers,
                name,
                demand,
            });
        }
        outer
    }

    /// For a layer that lets the request through with nothing.
    pub(super) fn forget_last(request: &mut Extensions) {
        request.get_or_insert_default::<Self>().0.pop();
    }
}
