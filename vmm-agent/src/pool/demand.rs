//! How many guests of one kind to keep, and how several kinds share the pool's memory.

const MOST: usize = 64;
/// After this many reviews without a taker, none is kept.
const LONGEST_NEGLECT: u32 = 12;

/// It grows by each miss, so it comes to the size of the bursts that refilling cannot keep up with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    wanted: usize,
    /// The fewest that a taker has left behind since the last review.
    fewest_left: Option<usize>,
    neglect: u32,
}

impl Demand {
    pub(super) fn new() -> Self {
        Self { wanted: 1, fewest_left: None, neglect: 0 }
    }

    /// Notes a taker who found `ready` guests.
    pub(super) fn note(&mut self, ready: usize) {
        // The first taker of all could not have been foreseen, and is no sign of a burst.
        if ready == 0 && (self.fewest_left.is_some() || self.wanted > 1) {
            self.wanted = MOST.min(self.wanted + 1);
        }
        let left = ready.saturating_sub(1);
        self.fewest_left = Some(self.fewest_left.map_or(left, |fewest| fewest.min(left)));
        self.neglect = 0;
    }

    /// Gives up half of those that nobody has needed. Returns whether any is still worth keeping.
    pub(super) fn review(&mut self) -> bool {
        let unneeded = self.fewest_left.take().unwrap_or(self.wanted);
        self.wanted = self.wanted.saturating_sub(unneeded.div_ceil(2)).max(1);
        self.neglect += 1;
        self.neglect <= LONGEST_NEGLECT
    }
}

/// How many each kind gets, given the MiB that one of its guests holds. They take turns, so that no
/// image's burst leaves another without any.
pub(super) fn share(mut budget_mib: u64, kinds: &[(Demand, u64)]) -> Vec<usize> {
    let mut counts = vec![0; kinds.len()];
    for turn in 0..MOST {
        for (count, &(demand, mib)) in counts.iter_mut().zip(kinds) {
            if turn < demand.wanted && mib <= budget_mib {
                *count += 1;
                budget_mib -= mib;
            }
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn after_a_burst(size: usize) -> Demand {
        let mut demand = Demand::new();
        demand.note(1);
        (1..size).for_each(|_| demand.note(0));
        demand
    }

    #[test]
    fn a_trickle_keeps_one_and_a_burst_as_many_as_it_took() {
        let mut trickle = Demand::new();
        [0, 1, 1, 1].into_iter().for_each(|ready| trickle.note(ready));
        assert_eq!(
            [trickle, after_a_burst(20), after_a_burst(999)].map(|it| it.wanted),
            [1, 20, MOST]
        );
    }

    #[test]
    fn bursts_that_recur_keep_their_guests_and_neglect_loses_them() {
        let mut demand = after_a_burst(20);
        for _ in 0..30 {
            assert!(demand.review());
            (1..=20).rev().for_each(|ready| demand.note(ready));
            assert_eq!(demand.wanted, 20);
        }
        let sizes: Vec<_> =
            std::iter::from_fn(|| demand.review().then_some(demand.wanted)).collect();
        assert_eq!(sizes, [20, 10, 5, 2, 1, 1, 1, 1, 1, 1, 1, 1]);
    }

    proptest! {
        #[test]
        fn shares_fit_the_budget_and_nobody_gets_a_second_before_a_smaller_one_its_first(
            budget in 0..5000_u64,
            kinds in prop::collection::vec((1..99_usize, 1..500_u64), 0..9),
        ) {
            let kinds: Vec<_> = kinds.into_iter().map(|(burst, mib)| (after_a_burst(burst), mib)).collect();
            let shares: Vec<_> = share(budget, &kinds).into_iter().zip(kinds).collect();
            prop_assert!(shares.iter().map(|&(count, (_, mib))| count as u64 * mib).sum::<u64>() <= budget);
            for &(count, (demand, mib)) in &shares {
                prop_assert!(count <= demand.wanted);
                prop_assert!(count < 2 || shares.iter().all(|&(other, (_, its))| other > 0 || its > mib));
            }
        }
    }
}
