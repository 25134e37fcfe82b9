//! Random operations against a model, while the server and VMMs are killed and the disk fills.
//!
//! `HEARTH_TEST_CHAOS=OPERATIONS,KILLS,SEED` makes the run as long as you like.

mod model;
mod run;

mod extended {
    use hearth_e2e::{is_emulated, setting};

    use super::run::Run;

    #[tokio::test]
    async fn nothing_acknowledged_is_lost_nothing_sticks_and_nothing_leaks() {
        let usual = if is_emulated() { "40,6,1" } else { "200,20,1" };
        let plan = setting("HEARTH_TEST_CHAOS").unwrap_or(usual.into());
        let numbers: Vec<u32> = plan.split(',').map(|it| it.parse().unwrap()).collect();
        let [operations, kills, seed] = numbers[..] else { panic!("{plan} is not three numbers") };
        let mut run = Run::new(seed.into()).await;
        for number in 1..=operations {
            // They are spread evenly, and each falls at a random moment of its operation.
            run.step(number, number * kills / operations > (number - 1) * kills / operations).await;
        }
        run.finish().await;
    }
}
