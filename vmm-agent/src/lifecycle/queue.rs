//! Decides which requests a microVM accepts, and in what order. It does no I/O and takes no lock.

use std::collections::VecDeque;

use hearth_protocol::host::Refusal;

use super::end::End;
use super::saved::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Suspend(Cause),
    Resume,
    Terminate(End),
}

/// The state that a microVM is in, or on its way to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Heading {
    Running,
    Suspended,
    Terminated,
}

impl Request {
    fn heading(self) -> Heading {
        match self {
            Self::Suspend(_) => Heading::Suspended,
            Self::Resume => Heading::Running,
            Self::Terminate(_) => Heading::Terminated,
        }
    }
}

#[derive(Debug)]
pub(super) struct Queue {
    /// Where the request that was taken last leads.
    current: Heading,
    waiting: VecDeque<Request>,
}

impl Queue {
    const LONGEST: usize = 2;

    pub(super) fn new(current: Heading) -> Self {
        Self { current, waiting: VecDeque::new() }
    }

    /// Where the microVM will be when all accepted requests are done.
    pub(super) fn heading(&self) -> Heading {
        self.waiting.back().map_or(self.current, |last| last.heading())
    }

    /// As on AWS, asking for what is already under way succeeds and does nothing.
    pub(super) fn offer(&mut self, request: Request) -> Result<(), Refusal> {
        match (self.heading(), request) {
            (heading, _) if heading == request.heading() => {}
            (Heading::Terminated, _) => return Err(Refusal::Ended),
            (_, Request::Terminate(_)) => self.waiting = [request].into(),
            // It undoes the last one, which has not begun. The first, which held traffic may be
            // counting on, is never dropped.
            _ if self.waiting.len() == Self::LONGEST => drop(self.waiting.pop_back()),
            _ => self.waiting.push_back(request),
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn take(&mut self) -> Option<Request> {
        let request = self.waiting.pop_front()?;
        self.current = request.heading();
        Some(request)
    }

    /// Says that the microVM is heading for `actual`, whatever the request taken last asked for.
    pub(super) fn redirect(&mut self, actual: Heading) {
        self.current = actual;
        self.waiting.pop_front_if(|next| next.heading() == actual);
    }

    /// Says that the microVM is ending, whatever was asked.
    pub(super) fn close(&mut self) {
        *self = Self::new(Heading::Terminated);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Offer(Request),
        Succeed,
        Fail,
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let step = prop_oneof![
            8 => Just(Step::Offer(Request::Suspend(Cause::Order))),
            8 => Just(Step::Offer(Request::Resume)),
            1 => Just(Step::Offer(Request::Terminate(End::Ordered))),
            6 => Just(Step::Succeed),
            2 => Just(Step::Fail),
        ];
        prop::collection::vec(step, 0..40)
    }

    proptest! {
        #[test]
        fn it_heads_for_the_last_request_and_hands_out_only_real_changes(steps in steps()) {
            let (mut queue, mut state) = (Queue::new(Heading::Running), Heading::Running);
            let mut is_doomed = false;
            for step in steps {
                if let Step::Offer(request) = step {
                    let is_terminate = request.heading() == Heading::Terminated;
                    prop_assert_eq!(queue.offer(request).is_ok(), !is_doomed || is_terminate);
                    is_doomed |= is_terminate;
                    let expected = if is_doomed { Heading::Terminated } else { request.heading() };
                    prop_assert_eq!(queue.heading(), expected);
                } else if let Some(request) = queue.take() {
                    prop_assert_ne!(request.heading(), state);
                    // A terminate never waits behind another request, a resume least of all.
                    prop_assert_eq!(request.heading() == Heading::Terminated, is_doomed);
                    match step {
                        Step::Fail if !is_doomed => queue.redirect(state),
                        _ => state = request.heading(),
                    }
                }
                prop_assert!(queue.waiting.len() <= Queue::LONGEST);
            }
        }
    }

    #[test]
    fn a_resume_during_a_suspend_follows_it() {
        let mut queue = Queue::new(Heading::Running);
        queue.offer(Request::Suspend(Cause::Idle)).unwrap();
        assert_eq!(queue.take(), Some(Request::Suspend(Cause::Idle)));
        queue.offer(Request::Resume).unwrap();
        queue.offer(Request::Resume).unwrap();
        assert_eq!((queue.take(), queue.take()), (Some(Request::Resume), None));
    }
}
