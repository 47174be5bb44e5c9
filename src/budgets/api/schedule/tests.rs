//! The schedule against a model that looks at the clock once a minute, and knows nothing of changes or spans' ends.

use fastrand::Rng;

use super::*;

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
/// Each zone with a time shortly before a change of its clocks, if it has any. Lord Howe moves them by half an hour, and
/// Santiago at midnight.
const STARTS: [(&str, &str); 10] = [
    ("Europe/Berlin", "2027-03-25T00:00Z"),
    ("Europe/Berlin", "2027-10-28T00:00Z"),
    ("America/New_York", "2027-03-11T00:00Z"),
    ("America/New_York", "2027-11-04T00:00Z"),
    ("Australia/Lord_Howe", "2027-03-31T00:00Z"),
    ("Australia/Lord_Howe", "2027-09-30T00:00Z"),
    ("America/Santiago", "2027-04-01T00:00Z"),
    ("America/Santiago", "2027-09-02T00:00Z"),
    ("Asia/Kathmandu", "2027-12-28T00:00Z"),
    ("UTC", "2028-02-25T00:00Z"),
];

fn schedule(window: &str, freeze: &str) -> Schedule {
    Schedule {
        window: (!window.is_empty()).then(|| Arc::new(Window::parse(window).unwrap())),
        freeze: (!freeze.is_empty()).then(|| Arc::new(Freeze::parse(freeze).unwrap())),
    }
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// A window's text, and for each minute of the week whether it is open.
fn draw_window(dice: &mut Rng, zone: &str) -> (String, Vec<bool>) {
    let (mut texts, mut week) = (Vec::new(), vec![false; 7 * 1440]);
    for _ in 0..dice.usize(1..=3) {
        // Clocks change in the small hours, so half of the spans begin there.
        let from = if dice.bool() { dice.usize(..16) * 15 } else { dice.usize(..1440) };
        let length = if dice.bool() { dice.usize(1..120) } else { dice.usize(1..1440) };
        let (first, count) = (dice.usize(..7), dice.usize(1..=7));
        for day in first..first + count {
            for minute in from..from + length {
                week[(day * 1440 + minute) % (7 * 1440)] = true;
            }
        }
        let to = if from + length == 1440 { 1440 } else { (from + length) % 1440 };
        let days = format!("{}-{}", DAYS[first], DAYS[(first + count - 1) % 7]);
        texts.push(format!("{days} {}:{:02}-{}:{:02} {zone}", from / 60, from % 60, to / 60, to % 60));
    }
    (texts.join(";"), week)
}

#[test]
fn a_schedule_agrees_with_a_look_at_the_clock_each_minute() {
    for seed in 0..60 {
        let mut dice = Rng::with_seed(seed);
        let (zone, start) = STARTS[seed as usize % STARTS.len()];
        let other_zone = STARTS[dice.usize(..STARTS.len())].0;
        let windows =
            [zone, other_zone].map(|zone| (draw_window(&mut dice, zone), TimeZone::get(zone).unwrap()));
        let first_day =
            time(start).to_zoned(TimeZone::UTC).date() + jiff::Span::new().days(dice.i32(..).rem_euclid(8));
        let last_day = first_day + jiff::Span::new().days(dice.i32(0..2));
        let schedules = [
            schedule(&windows[0].0.0, &format!("{first_day}/{last_day} {zone}")),
            schedule(&windows[1].0.0, ""),
        ];

        let times = Vec::from_iter((0..12 * 1440).map(|minute| time(start) + MINUTE * minute));
        let model = [0, 1].map(|which| {
            let ((_, week), zone) = &windows[which];
            Vec::from_iter(times.iter().map(|time| {
                let clock = time.to_zoned(zone.clone());
                let day = clock.weekday().to_monday_zero_offset() as usize;
                let is_frozen = which == 0 && (first_day..=last_day).contains(&clock.date());
                !is_frozen && week[day * 1440 + clock.hour() as usize * 60 + clock.minute() as usize]
            }))
        });
        for (time, is_open) in times.iter().zip(&model[0]) {
            assert_eq!(schedules[0].is_open(*time), *is_open, "seed {seed} at {time}");
        }
        for _ in 0..40 {
            let (from, to) = (dice.usize(..6 * 1440), dice.usize(6 * 1440..times.len()));
            let minutes = model[0][from..to].iter().filter(|is_open| **is_open).count() as u64;
            let open = schedules[0].open_between(times[from], times[to], Duration::MAX);
            assert_eq!(open, Duration::from_secs(60 * minutes), "seed {seed} from {}", times[from]);

            let asked = times[from] + SignedDuration::from_millis(dice.i64(0..60_000));
            let found = opening(&[&schedules[0], &schedules[1]], asked);
            match (from..times.len()).find(|minute| model[0][*minute] && model[1][*minute]) {
                Some(minute) => assert_eq!(found, Some(times[minute].max(asked)), "seed {seed} at {asked}"),
                None => assert!(found.is_none_or(|found| found > times[times.len() - 1]), "seed {seed}"),
            }
        }
        let window = schedules[0].window.as_deref().unwrap();
        assert_eq!(Window::parse(&window.to_string()).as_ref(), Ok(window));
    }
}

#[test]
fn settings_are_read_as_people_type_them() {
    for (typed, clean) in [
        ("  mon - FRI   9:00 - 17:30   europe/berlin ;", "Mon-Fri 09:00-17:30 Europe/Berlin"),
        ("Saturday, sunday 0:00-24:00 utc", "Sat,Sun 00:00-24:00 UTC"),
        ("Fri\u{2013}Mon 22:00\u{2013}5:00 UTC", "Mon,Fri-Sun 22:00-05:00 UTC"),
        (
            "Tues,Thurs 1:00-2:00 UTC\n22:00-0:00 Asia/Tokyo\n",
            "Tue,Thu 01:00-02:00 UTC; 22:00-00:00 Asia/Tokyo",
        ),
    ] {
        assert_eq!(Window::parse(typed).unwrap().to_string(), clean);
    }
    for (typed, clean) in [
        (" 2027-11-24 / 2027-11-30  EUROPE/BERLIN", "2027-11-24/2027-11-30 Europe/Berlin"),
        ("2027-11-24 18:00/2027-11-30t6:00 utc", "2027-11-24T18:00/2027-11-30T06:00 UTC"),
        ("2027-1-5/2027-01-05T24:00 UTC", "2027-01-05/2027-01-05 UTC"),
    ] {
        assert_eq!(Freeze::parse(typed).unwrap().to_string(), clean);
    }
}

#[test]
fn anything_else_is_refused_with_its_cause_and_an_example() {
    for (window, cause) in [
        ("Mon-Fri 22:00-05:00", "must end with a time zone"),
        ("0 22 * * 1-5", "must end with a time zone"),
        ("0 22 * * mon-fri UTC", "is no time"),
        ("22:00-05:00 Berlin", "\"Berlin\" is no time zone"),
        ("22:00-05:00 +01:00", "must end with a time zone"),
        ("22:00-05:00 Etc/Unknown", "is no time zone"),
        ("Mon-Fri UTC", "no times"),
        ("weekdays 9:00-17:00 UTC", "no day of the week"),
        ("9-17 UTC", "is no time"),
        ("9:00-5:00pm UTC", "is no time"),
        ("9:00-24:01 UTC", "is no time"),
        ("9:00-9:00 UTC", "cannot end when it begins"),
        (" ; ", "empty"),
        (&"1:00-2:00 UTC;".repeat(65), "more than 64"),
    ] {
        let error = Window::parse(window).unwrap_err();
        assert!(error.contains(cause) && error.contains("Mon-Fri 22:00-05:00"), "{window}: {error}");
    }
    for (freeze, cause) in [
        ("2027-11-24 UTC", "a start and an end"),
        ("2027-11-24/ UTC", "is no date"),
        ("2027-11-24/2027-11-30", "must end with a time zone"),
        ("2027-11-30/2027-11-24 UTC", "must end after"),
        ("2027-02-29/2027-03-01 UTC", "is no date"),
        ("27-11-24/27-11-30 UTC", "is no date"),
        ("2027-11-24/9999-12-31 UTC", "but "),
    ] {
        let error = Freeze::parse(freeze).unwrap_err();
        assert!(error.contains(cause) && error.contains("2027-11-24T18:00"), "{freeze}: {error}");
    }
}

#[test]
fn windows_that_never_overlap_have_no_opening_and_a_long_freeze_has_one() {
    let (now, night) = (time("2027-01-15T12:00Z"), schedule("0:00-6:00 UTC", ""));
    assert_eq!(opening(&[&night, &schedule("6:00-12:00 UTC", "")], now), None);
    // These meet only in summer.
    let summer = opening(&[&night, &schedule("7:00-12:00 Europe/Berlin", "")], now);
    assert_eq!(summer, Some(time("2027-03-28T05:00Z")));
    let frozen = schedule("Mon 1:00-2:00 Europe/Berlin", "2027-01-01/2030-12-31 UTC");
    assert_eq!(frozen.show(opening(&[&frozen], now).unwrap()), "Mon 2031-01-06 01:00 Europe/Berlin");
    assert!(schedule("Mon 1:00-1:59 UTC", "").warning().is_some() && frozen.warning().is_none());
}
