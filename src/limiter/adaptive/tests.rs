//! The rules that whole simulations are too coarse to show, one at a time.

use super::{
    Adaptation, CallId, RouteId,
    audit::{Audit, Standing},
    controller::{Controller, Opening},
    history::{History, Start},
    latencies::{Latencies, Sample, Test},
    retest::{Conclusion, Retest, Schedule},
    route::{Ended, Verdict},
    trial::{Crowd, Next, Symptom, Trial},
};
use crate::core::outcome::Ending;

pub(super) const SLOW: Symptom = Symptom { is_failure: false, took: 0.05, usual: 0.01 };
const ROUTE: RouteId = RouteId(0);

pub(super) fn start(limit: &mut Adaptation, now: f64, route: RouteId) -> CallId {
    limit.start(now, route, 1, 0.0, false)
}

pub(super) fn finish(limit: &mut Adaptation, now: f64, call: CallId, ending: Ending) {
    limit.end(now, call, ending, 0);
    limit.release(now, call);
}

/// Shows `look` the end of the first call, which began at time 0.
fn ended<T>(verdict: Verdict, look: impl FnOnce(Ended<'_>) -> T) -> T {
    let mut limit = Adaptation::new(1, 100);
    let CallId(id) = start(&mut limit, 0.0, ROUTE);
    let (ending, sample) = match verdict {
        Verdict::TimedOut => (Ending::Cancelled, Sample::Stopped(0.1)),
        _ => (Ending::Success, Sample::Succeeded(0.01)),
    };
    look(Ended { call: &limit.calls[id.key()], ending, verdict, sample })
}

#[test]
fn a_new_route_is_cut_after_eight_refusals_and_not_before() {
    let mut limit = Adaptation::new(1, 100);
    for refusals in 1..=8 {
        let call = start(&mut limit, refusals.into(), ROUTE);
        finish(&mut limit, f64::from(refusals) + 0.001, call, Ending::Overload);
        assert_eq!(limit.is_overloaded(ROUTE), refusals == 8, "{refusals}");
    }
}

#[test]
fn a_caller_who_leaves_a_long_poll_has_not_timed_out() {
    let limit = Adaptation::new(1, 100);
    let leaving_after = |took| limit.route(ROUTE).judge(Ending::Cancelled, (0.0, took), 0.0);
    assert_eq!([1.0, 30.0].map(leaving_after), [Verdict::TimedOut, Verdict::Unrelated]);
}

#[test]
fn a_call_that_has_run_since_before_the_recent_ones_is_no_sign_of_a_slowdown() {
    let mut history = History::starting_at(0);
    history.rotate(5);
    let slow_calls = |number| {
        let running = [(Start { number, slots: 1 }, 1.0)].into_iter();
        history.examine(running, Test::Proven(0.0)).slow.count()
    };
    assert_eq!([4, 5].map(slow_calls), [0, 1]);
}

#[test]
fn a_trial_cuts_deeper_for_its_own_timeouts_and_not_for_those_of_the_crowd_before_it() {
    for (first_of_trial, limit) in [(0, 2), (1, 16)] {
        let mut trial = Trial::new(SLOW, None, (40, 40), (1, 100), first_of_trial);
        for _ in 0..4 {
            ended(Verdict::TimedOut, |call| trial.record(0.1, call, 1, 9));
        }
        assert_eq!(trial.limit, limit);
    }
}

#[test]
fn a_trial_is_examined_while_only_the_crowd_s_calls_end() {
    let mut trial = Trial::new(SLOW, None, (10, 10), (1, 100), 1);
    assert_eq!(ended(Verdict::Late, |call| trial.record(0.1, call, 1, 9)), Next::Examine);
}

#[test]
fn an_audit_ends_after_three_latencies_if_it_has_enough_calls_and_after_sixteen_if_not() {
    for (calls, ends_at) in [(60, 3), (0, 16)] {
        let mut audit = Audit::new(0.0, ROUTE, 0);
        let mut record = |now: u32| {
            let standing = ended(Verdict::Prompt, |call| audit.record(now.into(), call, 1.0, 1));
            assert_eq!(standing, Standing::Unknown);
            audit.is_favouring()
        };
        assert!(!(0..calls).any(|_| record(0)));
        assert_eq!((1..20).find(|&now| record(now)), Some(ends_at));
    }
}

#[test]
fn a_retest_moves_the_limit_only_if_far_more_slots_were_fine() {
    let (readings, usual_failures) = (Vec::new(), 0.0);
    let opening = Opening {
        readings,
        fastest: 0.0,
        limit: 20,
        too_many: 60.0,
        seconds: 0.01,
        usual_failures,
    };
    let mut controller = Controller::new(0.0, (1, 1000), opening);
    let held = controller.limit();
    controller.note_retest(1.0, held / 2, held * 2);
    assert_eq!(controller.limit(), held);
    controller.note_retest(2.0, held * 2, held * 5);
    assert_eq!(controller.limit(), held * 2);
}

#[test]
fn a_caller_who_ran_out_of_time_in_the_queue_leaves_no_mark_on_the_route() {
    let counted_after = |waited| {
        let mut limit = Adaptation::new(1, 100);
        let call = limit.start(0.0, ROUTE, 1, waited, false);
        finish(&mut limit, 0.1, call, Ending::Cancelled);
        limit.route(ROUTE).history.examine([].into_iter(), Test::Proven(0.0)).slow.count()
    };
    assert_eq!([0.0, 1.0].map(counted_after), [1, 0]);
}

#[test]
fn a_trial_with_nothing_to_compare_its_calls_with_is_soon_lifted() {
    let mut trial = Trial::new(SLOW, None, (40, 40), (1, 100), 0);
    let mut conclude = |_| {
        ended(Verdict::Prompt, |call| trial.record(0.1, call, 1, 9));
        trial.conclude((0.0, 0.1), &Crowd::default(), [].into_iter(), 16.0, 9).err()
    };
    let answers: Vec<_> = (0..32).map(&mut conclude).collect();
    assert_eq!(answers[30..], [Some(Next::Continue), Some(Next::Lift)]);
}

/// One that has found ten workers of 10 ms by filling its limit in waves, and the time by then.
fn holding() -> (Adaptation, f64) {
    let (mut limit, mut now) = (Adaptation::new(1, 100), 0.0);
    for _ in 0..100 {
        let calls: Vec<_> = (0..limit.limit()).map(|_| start(&mut limit, now, ROUTE)).collect();
        now += 0.001 * calls.len().max(10) as f64;
        calls.into_iter().for_each(|call| finish(&mut limit, now, call, Ending::Success));
    }
    assert!(limit.is_overloaded(ROUTE) && limit.trial_began_at(ROUTE).is_none());
    (limit, now)
}

#[test]
fn a_trial_that_has_helped_keeps_no_history_of_its_own() {
    assert!(holding().0.route(ROUTE).trial_history.is_none());
}

#[test]
fn calls_that_nearly_all_hang_cut_the_limit_though_they_never_end() {
    let (mut limit, now) = holding();
    let before = limit.route(ROUTE).limit;
    (0..before).for_each(|_| _ = start(&mut limit, now, ROUTE));
    limit.rest_long_calls(now + 2.0, ROUTE);
    let after = limit.bottleneck(ROUTE).unwrap().limit();
    assert!(after < before, "{before}, and then {after}");
}

#[test]
fn calls_that_sat_through_a_pause_teach_no_latency_but_one_slow_call_after_another_does() {
    let latency_after = |waves: &[(usize, f64)]| {
        let (mut limit, mut now) = holding();
        for &(calls, took) in waves {
            let calls: Vec<_> = (0..calls).map(|_| limit.start(now, ROUTE, 1, 0.0, true)).collect();
            now += took;
            calls.into_iter().for_each(|call| finish(&mut limit, now, call, Ending::Success));
        }
        limit.bottleneck(ROUTE).unwrap().seconds()
    };
    let paused = latency_after(&[(10, 0.5), (10, 0.01), (10, 0.01), (10, 0.01), (10, 0.01)]);
    let slower = latency_after(&[(1, 0.5); 60]);
    assert!(paused < 0.02 && slower > 0.1, "{paused} and {slower}");
}

#[test]
fn a_retest_is_judged_only_by_calls_that_began_under_its_limit() {
    let mut before = Latencies::default();
    (0..64).for_each(|_| before.add(Sample::Succeeded(0.01), 10));
    for (first, is_its_own) in [(0, true), (1, false)] {
        let mut retest = Retest::new(0.0, (2, 100), before.clone(), 0.01, first);
        assert_eq!(ended(Verdict::Prompt, |it| retest.record(it)), is_its_own);
        let conclusion = ended(Verdict::Prompt, |it| {
            retest.conclude(0.1, [it.call; 32].into_iter(), || true, true, 9)
        });
        assert_eq!(conclusion == Conclusion::Crowded, is_its_own);
    }
}

#[test]
fn a_retest_of_mixed_calls_is_repeated_once_there_are_enough_to_compare_it_with() {
    let mut schedule = Schedule::default();
    schedule.restart(-1.0);
    let mut is_due_after = |calls| {
        for took in [0.001, 1.0].into_iter().cycle().take(calls) {
            let sample = Sample::Succeeded(took);
            ended(Verdict::Prompt, |it| schedule.record(Ended { sample, ..it }));
        }
        schedule.take_if_due(100.0, 0.01).is_some()
    };
    assert_eq!([is_due_after(63), is_due_after(1)], [false, true]);
}
