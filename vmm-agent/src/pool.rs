//! Where guests come from. Network slots, and VMMs for the images in recent use, are made ahead,
//! so that a launch only has to load a snapshot.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hearth_protocol::BuildId;
use hearth_protocol::Egress;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::capacity::{Capacity, Size};
use crate::cell::{Address, Cell, Cells};
use crate::engine::{Engine, Machine, Snapshot};
use crate::guest::Guest;
use crate::network::{Network, Slot};
use crate::template::Template;

const SPARE_SLOTS: usize = 2;
const SPARE_GUESTS_PER_IMAGE: usize = 2;
const RECENT_IMAGES: usize = 4;
/// Work that takes longer is waiting for an app, and must not starve the pool.
const LONGEST_URGENCY: Duration = Duration::from_secs(2);
/// How long refilling stands back after a launch or a wake, at most.
const LONGEST_LULL: Duration = Duration::from_secs(1);
const SHORTEST_LULL: Duration = Duration::from_millis(30);

pub(crate) struct Pool {
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) network: Network,
    cells: Cells,
    stock: Mutex<Stock>,
    demand: watch::Sender<Demand>,
}

#[derive(Default)]
struct Stock {
    /// With the default egress policy.
    slots: Vec<Slot>,
    /// The most recently used image comes first.
    shelves: VecDeque<Shelf>,
}

struct Shelf {
    template: Arc<Template>,
    /// A guest gets its allow-list when it is taken.
    egress: Egress,
    /// The last may still be in the making. Waiting for it beats starting another.
    guests: VecDeque<oneshot::Receiver<Guest>>,
}

struct Demand {
    /// How many launches, wakes and builds have someone waiting on them.
    urgent: usize,
    lull_until: Instant,
}

enum Shortage {
    Guest(Arc<Template>, Egress, oneshot::Sender<Guest>),
    Slot,
}

impl Pool {
    pub(crate) fn new(engine: Box<dyn Engine>, network: Network, cells: Cells) -> Self {
        let demand = watch::Sender::new(Demand { urgent: 0, lull_until: Instant::now() });
        Self { engine, network, cells, stock: Mutex::default(), demand }
    }

    pub(crate) async fn boot(&self, machine: &Machine, egress: &Egress) -> Result<Guest> {
        let cell = self.cell(machine.size, egress).await?;
        Guest::new(self.engine.boot(&cell, machine).await?, cell).await
    }

    /// A guest ready to load `snapshot`, made now.
    pub(crate) async fn prepare(
        &self,
        machine: &Machine,
        snapshot: &Snapshot,
        egress: &Egress,
    ) -> Result<Guest> {
        let cell = self.cell(machine.size, egress).await?;
        Guest::new(self.engine.prepare(&cell, machine, snapshot).await?, cell).await
    }

    /// The guest that an earlier server left running, and the snapshot that its next save builds on.
    pub(crate) async fn adopt(
        &self,
        address: Address,
        image: &Snapshot,
        egress: &Egress,
    ) -> Result<(Guest, Snapshot)> {
        let cell = self.cells.adopt(address, &self.network, egress).await?;
        Guest::adopt(&*self.engine, cell, image).await
    }

    /// A guest ready to load a snapshot on the template's, from the shelf if one there can.
    pub(crate) async fn take(
        &self,
        template: &Arc<Template>,
        snapshot: &Snapshot,
        egress: &Egress,
    ) -> Result<Guest> {
        let fits = snapshot.generations.is_empty() || self.engine.loads_late();
        let spare =
            fits.then(|| self.stock.lock().shelf(template, egress).guests.pop_front()).flatten();
        if let Some(spare) = spare
            && let Ok(guest) = spare.await
            && !guest.cell().console().is_closed()
        {
            return guest.cell().slot().set_list(egress).await.map(|()| guest);
        }
        self.prepare(&template.machine, snapshot, egress).await
    }

    /// Has guests made ahead for this template.
    pub(crate) fn expect(&self, template: &Arc<Template>, egress: &Egress) {
        self.stock.lock().shelf(template, egress);
        self.demand.send_modify(|_| {});
    }

    pub(crate) fn forget(&self, build: BuildId) {
        self.stock.lock().shelves.retain(|shelf| shelf.template.build != build);
    }

    /// Keeps refilling from competing for the CPU with `work`, and with the request that follows.
    pub(crate) async fn urgently<T>(&self, work: impl Future<Output = T>) -> T {
        struct Urgent<'a>(&'a watch::Sender<Demand>, Instant);
        impl Drop for Urgent<'_> {
            fn drop(&mut self) {
                // A host that is slow to launch is slow to answer too.
                let lull = self.1.elapsed().clamp(SHORTEST_LULL, LONGEST_LULL);
                self.0.send_modify(|demand| {
                    *demand =
                        Demand { urgent: demand.urgent - 1, lull_until: Instant::now() + lull };
                });
            }
        }
        self.demand.send_modify(|demand| demand.urgent += 1);
        let (urgent, mut work) = (Urgent(&self.demand, Instant::now()), pin!(work));
        if let Ok(done) = tokio::time::timeout(LONGEST_URGENCY, &mut work).await {
            return done;
        }
        drop(urgent);
        work.await
    }

    /// Makes one spare at a time while nothing is urgent, for ever.
    pub(crate) async fn keep_stocked(&self, capacity: &Capacity) {
        let mut demand = self.demand.subscribe();
        loop {
            let calm = demand.wait_for(|demand| demand.urgent == 0).await.map(|it| it.lull_until);
            if let Some(lull_until) = calm.ok().filter(|&until| until > Instant::now()) {
                tokio::time::sleep_until(lull_until.into()).await;
                continue;
            }
            let shortage = if capacity.is_tight() { None } else { self.stock.lock().shortage() };
            if let Some(shortage) = shortage {
                match self.make_good(shortage).await {
                    Ok(()) => continue,
                    Err(error) => tracing::warn!("making a spare: {error:#}"),
                }
            }
            let is_stocked = !self.stock.lock().shelves.is_empty();
            tokio::select! {
                _ = demand.changed() => {}
                () = capacity.becomes_tight(), if is_stocked => self.stock.lock().shelves.clear(),
            }
        }
    }

    /// Returns when every guest that has been dropped, the spares included, is gone.
    pub(crate) async fn close(&self) -> Result<()> {
        drop(std::mem::take(&mut *self.stock.lock()));
        self.cells.close().await
    }

    async fn make_good(&self, shortage: Shortage) -> Result<()> {
        match shortage {
            Shortage::Guest(template, egress, shelve) => {
                let _ = shelve
                    .send(self.prepare(&template.machine, &template.snapshot, &egress).await?);
            }
            Shortage::Slot => {
                let slot = self.network.new_slot(&Egress::INTERNET).await?;
                self.stock.lock().slots.push(slot);
            }
        }
        Ok(())
    }

    async fn cell(&self, size: Size, egress: &Egress) -> Result<Cell> {
        let spare = self.stock.lock().slots.pop_if(|_| egress.without_list() == Egress::INTERNET);
        let slot = match spare {
            Some(slot) => slot,
            None => self.network.new_slot(egress).await?,
        };
        let cell = self.cells.create(slot, size)?;
        cell.slot().set_list(egress).await.map(|()| cell)
    }
}

impl Stock {
    /// Moves the template's shelf to the front, which may push the oldest off.
    fn shelf(&mut self, template: &Arc<Template>, egress: &Egress) -> &mut Shelf {
        let egress = egress.without_list();
        let position = self.shelves.iter().position(|shelf| {
            shelf.template.snapshot.base == template.snapshot.base && shelf.egress == egress
        });
        let shelf = position.and_then(|position| self.shelves.remove(position));
        let empty = || Shelf { template: Arc::clone(template), egress, guests: VecDeque::new() };
        self.shelves.push_front(shelf.unwrap_or_else(empty));
        self.shelves.truncate(RECENT_IMAGES);
        &mut self.shelves[0]
    }

    fn shortage(&mut self) -> Option<Shortage> {
        let Some(shelf) =
            self.shelves.iter_mut().find(|it| it.guests.len() < SPARE_GUESTS_PER_IMAGE)
        else {
            return (self.slots.len() < SPARE_SLOTS).then_some(Shortage::Slot);
        };
        let (shelve, guest) = oneshot::channel();
        shelf.guests.push_back(guest);
        Some(Shortage::Guest(Arc::clone(&shelf.template), shelf.egress.clone(), shelve))
    }
}
