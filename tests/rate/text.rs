//! Rates as people write them.

use std::time::Duration;

use tower_bounded::Rate;

use crate::timed::ms;

#[test]
fn a_rate_is_read_however_it_is_spelt_and_reads_back_as_written() {
    let (minute, second) = (Rate::per_minute(100), Rate::per_second(10));
    let cases: [(&[&str], Rate); 10] = [
        (
            &[
                "100/min",
                "100/m",
                " 100 / Minute ",
                "100 PER MINUTE",
                "100/60s",
                "100/1M",
                "100/min,",
            ],
            minute,
        ),
        (&["10/s", "10/sec", "10 per second", "10/1000ms", "10\tper\n1 second"], second),
        (&["90000/day", "90_000/d", "90,000/24h", "90k/day"], Rate::per_day(90_000)),
        (&["3/1.5s", "3/1s 500ms"], Rate::new(3, ms(1500))),
        (
            &["10/s burst 1000", "10/s, burst=1,000", "10/s,burst 1000", "10/s Burst: 1k"],
            second.burst(1000),
        ),
        (&["10/s, 100/min", "10/s,100/min", "10/s and 100 per min"], second.and(minute)),
        (&["10/s burst 5,100/min"], second.burst(5).and(minute)),
        (&["10/s, 100/min total", "total 100/min, 10/s"], second.total(minute)),
        (&["10/s, max_keys 7"], second.max_keys(7)),
        (&["1/7ns"], Rate::new(1, Duration::from_nanos(7))),
    ];
    for (texts, rate) in cases {
        for text in texts.iter().copied().chain([&*rate.to_string()]) {
            assert_eq!(text.parse(), Ok(rate), "{text}");
        }
    }
}

#[test]
fn text_that_is_no_rate_is_named_with_the_remedy() {
    for (text, words) in [
        ("", "such as \"100/min\""),
        ("100", "\"100\" has no period"),
        ("100/", "\"\" is no period"),
        ("100/fortnight", "\"fortnight\" is no period"),
        ("0.5/s", "\"0.5\" is no count"),
        ("-1/s", "\"-1\" is no count"),
        ("99999999999999999999/s", "is no count"),
        ("1/18446744073709551615s 1000ms", "is no period"),
        ("0/s", "a rate of 0"),
        ("1/0s", "a period of 0"),
        ("1/s burst", "is no count"),
        ("5/s total", "no window for each key"),
        ("é,123/é", "has no period"),
    ] {
        let message =
            text.parse::<Rate>().map_or_else(|error| error.to_string(), |it| it.to_string());
        assert!(message.contains(&format!("{text:?}")) && message.contains(words), "{message}");
    }
}
