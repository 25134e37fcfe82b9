//! The guests that have been made ahead, and what is to be made next. Nothing here waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hearth_protocol::{BuildId, Egress};
use tokio::sync::oneshot;

use super::demand::{self, Demand};
use crate::engine::{PreparedFor, Snapshot};
use crate::guest::Guest;
use crate::template::Template;

/// An image takes two or three.
const MOST_RACKS: usize = 96;

/// How far a guest has been brought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Prepared(PreparedFor),
    /// It has loaded its image's snapshot and met the host. Its app is still frozen.
    Restored,
}

/// All that makes one guest as good as another.
#[derive(Clone)]
pub(super) struct Kind {
    pub(super) template: Arc<Template>,
    pub(super) stage: Stage,
    /// What it is prepared for: the image's, or a save that stands for all.
    pub(super) snapshot: Snapshot,
    /// A list is empty until the guest is taken: on gVisor an app can thaw itself with a timer.
    pub(super) egress: Egress,
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        (self.stage, &self.snapshot.base, &self.egress)
            == (other.stage, &other.snapshot.base, &other.egress)
    }
}

/// It may still be in the making. Waiting for it beats starting another.
pub(super) type Spare = oneshot::Receiver<Guest>;

/// A place on a rack that waits for its guest.
pub(super) struct Vacancy {
    pub(super) kind: Kind,
    place: oneshot::Sender<Guest>,
    mib_each: Arc<AtomicU64>,
}

impl Vacancy {
    pub(super) fn fill(self, guest: Guest) {
        self.mib_each.store(guest.cell().cgroup().held_mib().max(1), Relaxed);
        let _ = self.place.send(guest);
    }
}

struct Rack {
    kind: Kind,
    /// Oldest first.
    spares: VecDeque<Spare>,
    demand: Demand,
    /// As last measured.
    mib_each: Arc<AtomicU64>,
}

/// The rack that was last asked for comes first.
#[derive(Default)]
pub(super) struct Stock(VecDeque<Rack>);

impl Stock {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn expect(&mut self, kind: Kind) {
        self.rack(kind);
    }

    pub(super) fn take(&mut self, kind: Kind) -> Option<Spare> {
        let Rack { kind, spares, demand, .. } = self.rack(kind);
        // Of the other stages one is enough, which spares the next taker the start of a VMM.
        let ready = spares.iter().filter(|it| !it.is_empty()).count();
        demand.note(if kind.stage == Stage::Restored { ready } else { 1 });
        spares.pop_front()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Kind) -> bool) {
        self.0.retain(|rack| keep(&rack.kind));
    }

    pub(super) fn forget(&mut self, build: BuildId) {
        self.retain(|kind| kind.template.build != build);
    }

    pub(super) fn review(&mut self) {
        self.0.retain_mut(|rack| rack.demand.review());
    }

    /// Drops the restored guests that are beyond their share of `budget_mib`. Returns the place that
    /// should be filled next, of those whose kind `has_room`.
    pub(super) fn next_vacancy(
        &mut self,
        budget_mib: u64,
        has_room: impl Fn(&Kind) -> bool,
    ) -> Option<Vacancy> {
        let is_restored = |rack: &Rack| rack.kind.stage == Stage::Restored;
        let restored = self.0.iter().filter(|it| is_restored(it));
        let claims: Vec<_> = restored.map(|it| (it.demand, it.mib_each.load(Relaxed))).collect();
        let mut shares = demand::share(budget_mib, &claims).into_iter();
        let short = self.0.iter_mut().filter_map(|rack| {
            let share = if is_restored(rack) { shares.next()? } else { 1 };
            rack.spares.truncate(share);
            (rack.spares.len() < share && has_room(&rack.kind)).then_some(rack)
        });
        // A restored guest is made from a prepared one.
        let rack = short.min_by_key(|rack| (is_restored(rack), rack.spares.len()))?;
        let (place, spare) = oneshot::channel();
        rack.spares.push_back(spare);
        Some(Vacancy { kind: rack.kind.clone(), place, mib_each: Arc::clone(&rack.mib_each) })
    }

    /// Moves it to the front, which may push the last off.
    fn rack(&mut self, kind: Kind) -> &mut Rack {
        let position = self.0.iter().position(|rack| rack.kind == kind);
        let rack = position.and_then(|position| self.0.remove(position)).unwrap_or_else(|| Rack {
            kind,
            spares: VecDeque::new(),
            demand: Demand::new(),
            mib_each: Arc::new(1.into()),
        });
        self.0.push_front(rack);
        self.0.truncate(MOST_RACKS);
        &mut self.0[0]
    }
}
