//! What a microVM may hold, after operations of which some were never answered.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Launch,
    Write(u32),
    Read,
    Suspend,
    Resume,
    Stop,
    Fork,
    Checkpoint,
    RollBack,
    Terminate,
}

/// The number in its memory, and the one on its disk. Zero is none.
pub(super) type State = [u32; 2];

/// Each possibility is a state and a checkpoint.
#[derive(Clone, Debug)]
pub(super) struct Model(BTreeSet<(State, Option<State>)>);

impl Model {
    pub(super) fn new() -> Self {
        Self([([0, 0], None)].into())
    }

    pub(super) fn child(&self) -> Self {
        Self(self.0.iter().map(|&(state, _)| (state, None)).collect())
    }

    pub(super) fn surely_has_checkpoint(&self) -> bool {
        self.0.iter().all(|(_, checkpoint)| checkpoint.is_some())
    }

    /// One that was not acknowledged may have been done or not, but not by half.
    pub(super) fn apply(&mut self, operation: Operation, is_acknowledged: bool) {
        let done = self.0.iter().map(|&(state, checkpoint)| match operation {
            Operation::Write(number) => ([number; 2], checkpoint),
            Operation::Stop => ([0, state[1]], checkpoint),
            Operation::Checkpoint => (state, Some(state)),
            Operation::RollBack => (checkpoint.unwrap_or(state), checkpoint),
            _ => (state, checkpoint),
        });
        self.0 = done.chain(self.0.iter().copied().filter(|_| !is_acknowledged)).collect();
    }

    #[track_caller]
    pub(super) fn observe(&mut self, seen: State) {
        assert!(self.0.iter().any(|it| it.0 == seen), "{seen:?} is none of {self:?}");
        self.0.retain(|it| it.0 == seen);
    }
}
