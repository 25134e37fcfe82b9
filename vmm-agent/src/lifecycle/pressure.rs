//! Suspends microVMs while the host is short of memory, and wakes them when that has passed.

use std::sync::Arc;

use hearth_protocol::api::MicrovmState;
use tokio::time::sleep;

use super::Instance;
use super::queue::Request;
use super::saved::Cause;
use crate::agent::Services;

/// Never returns. It has one under way at a time, so that each shows in the next measurement.
pub(crate) async fn relieve_pressure(services: &Services) {
    let mut last: Option<Arc<Instance>> = None;
    loop {
        let measured = services.capacity.measure();
        let is_passing = |it: &mut Arc<Instance>| {
            matches!(*it.state.lock(), MicrovmState::Suspending | MicrovmState::Pending)
        };
        last.take_if(|it| !is_passing(it));
        if last.is_none() {
            let all = services.instances.read();
            let chosen = match measured.spare_mib {
                Some(spare) => {
                    let fits = |it: &&Arc<Instance>| {
                        it.displaced_mib.lock().take_if(|mib| *mib < spare).is_some()
                    };
                    all.values().find(fits).map(|it| (it, Request::Resume))
                }
                None => {
                    let may_go =
                        all.values().filter(|it| measured.is_dire && it.may_be_displaced());
                    let idlest = may_go.max_by_key(|it| it.gate.idle_for());
                    idlest.map(|it| (it, Request::Suspend(Cause::Pressure)))
                }
            };
            last = chosen.and_then(|(it, request)| it.ask(request).ok().map(|()| Arc::clone(it)));
        }
        sleep(measured.good_for).await;
    }
}

impl Instance {
    fn may_be_displaced(&self) -> bool {
        *self.state.lock() == MicrovmState::Running
            && self.lifetime().wakes_on_request()
            && self.retry_at.lock().is_none_or(|at| at.remaining().is_zero())
    }
}
