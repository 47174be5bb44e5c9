//! Each replica's watches, which can lag, go silent and list again.

use std::{collections::VecDeque, ops::Range, rc::Rc, time::Duration};

use super::{
    model::{SECOND, Time},
    store::{Change, Content},
    world::World,
};
use crate::{
    budgets::{api::policy::POLICIES, machines::Input, replica::io::Event},
    runtime::discovery::{Kind, PODS},
};

pub struct Watch {
    pub kind: Kind,
    /// The changes that are on their way.
    queue: VecDeque<Rc<Change>>,
    pub lag: Time,
    pub state: State,
    /// Tells what was meant for an earlier list.
    list: u64,
    /// When its last list began.
    pub listed: Time,
    /// It had delivered every change from before this time when that list began.
    pub before_list: Time,
    /// Its cache is from before the restore at this time.
    pub unnoticed_restore: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Listing,
    Following,
    /// It has delivered nothing since this time, and will have to list again.
    Cut(Time),
}

/// An event that is about no object.
enum Progress {
    Listing,
    Listed(u64),
    Proven(Duration),
}

impl Progress {
    fn event<T>(self) -> Event<T> {
        match self {
            Self::Listing => Event::Listing,
            Self::Listed(version) => Event::Listed(version),
            Self::Proven(time) => Event::Proven(time),
        }
    }
}

impl Watch {
    /// Every change from before this time has been delivered, or is in the list that is under way.
    pub fn as_of(&self, now: Time) -> Time {
        match self.state {
            State::Listing => self.listed,
            State::Cut(time) => time,
            State::Following => self.queue.front().map_or(now, |change| change.time),
        }
    }

    /// The same, without counting on a list that has not ended.
    pub fn whole_as_of(&self, now: Time) -> Time {
        if self.state == State::Listing { self.before_list } else { self.as_of(now) }
    }
}

impl World {
    fn watch(&mut self, peer: usize, kind: Kind) -> Option<&mut Watch> {
        self.peers[peer].watches.iter_mut().find(|watch| watch.kind.plural == kind.plural)
    }

    fn feed_change(&mut self, peer: usize, kind: Kind, change: &Change) {
        let (key, version) = (change.key.clone(), change.version);
        let input = match change.object.clone() {
            Some(Content::Object(object)) => Input::Watch(kind, Event::Set(key, version, Some(object))),
            Some(Content::Policy(policy)) => Input::WatchPolicies(Event::Set(key, version, Some(policy))),
            None if kind == POLICIES => Input::WatchPolicies(Event::Set(key, version, None)),
            None => Input::Watch(kind, Event::Set(key, version, None)),
        };
        self.feed(peer, input);
    }

    fn feed_progress(&mut self, peer: usize, kind: Kind, progress: Progress) {
        let input = if kind == POLICIES {
            Input::WatchPolicies(progress.event())
        } else {
            Input::Watch(kind, progress.event())
        };
        self.feed(peer, input);
    }

    /// A list of one moment, in two pages.
    pub fn list(&mut self, peer: usize, kind: Kind) {
        let (now, version, list) = (self.now, self.cluster.revision, self.next_serial());
        if let Some(wait) = self.peers[peer].cut_off_until.checked_sub(now + 1) {
            return self
                .later_in_peer(peer, wait + 1..wait + 2 * SECOND, move |world| world.list(peer, kind));
        }
        self.trace(|_| format!("replica {peer} lists {}", kind.plural));
        let (queue, state) = (VecDeque::new(), State::Listing);
        let mut new =
            Watch { kind, queue, lag: 0, state, list, listed: now, before_list: 0, unnoticed_restore: None };
        match self.watch(peer, kind) {
            Some(old) => {
                (new.lag, new.before_list, new.unnoticed_restore) =
                    (old.lag, old.whole_as_of(now), old.unnoticed_restore);
                *old = new;
            }
            None => self.peers[peer].watches.push(new),
        }
        let mut first = self.objects(kind);
        let second = first.split_off(self.dice.usize(..=first.len()));
        self.feed_progress(peer, kind, Progress::Listing);
        for change in &first {
            self.feed_change(peer, kind, change);
        }
        let delay = if kind == PODS && self.dice.bool() { 500..3 * SECOND } else { 1..100 };
        self.later_in_peer(peer, delay, move |world| {
            let Some(watch) = world.watch(peer, kind).filter(|watch| watch.list == list) else { return };
            (watch.state, watch.unnoticed_restore) = (State::Following, None);
            world.trouble(peer, world.now);
            for change in &second {
                world.feed_change(peer, kind, change);
            }
            world.feed_progress(peer, kind, Progress::Proven(world.peers[peer].steady(now)));
            world.feed_progress(peer, kind, Progress::Listed(version));
            world.deliver(peer, kind);
        });
    }

    pub fn send_change(&mut self, peer: usize, kind: Kind, change: Rc<Change>) {
        let Some(watch) = self.watch(peer, kind) else { return };
        watch.queue.push_back(change);
        if watch.queue.len() == 1 {
            self.later_in_peer(peer, 1..8, move |world| world.deliver(peer, kind));
        }
    }

    /// Passes on the changes that are due, in order, and comes back for the rest.
    fn deliver(&mut self, peer: usize, kind: Kind) {
        let now = self.now;
        while let Some(watch) = self.watch(peer, kind).filter(|watch| watch.state == State::Following)
            && let Some(due) = watch.queue.front().map(|change| change.time + watch.lag)
        {
            let Some(change) = watch.queue.pop_front_if(|_| due <= now) else {
                return self
                    .later_in_peer(peer, due - now..due - now + 1, move |world| world.deliver(peer, kind));
            };
            self.trace(|_| {
                format!("replica {peer} sees {} {:?} at {}", kind.plural, change.key, change.version)
            });
            self.feed_change(peer, kind, &change);
        }
    }

    /// Each watch request that ends on time proves that nothing was missed.
    pub fn prove_watches(&mut self, peer: usize) {
        let following = self.peers[peer].watches.iter().filter(|watch| watch.state == State::Following);
        for (kind, time) in Vec::from_iter(following.map(|watch| (watch.kind, watch.as_of(self.now)))) {
            self.feed_progress(peer, kind, Progress::Proven(self.peers[peer].steady(time)));
        }
    }

    pub fn set_lag(&mut self, peer: usize, kind: Kind, lag: Time) {
        if let Some(watch) = self.watch(peer, kind) {
            let longest = lag.max(std::mem::replace(&mut watch.lag, lag));
            self.trouble(peer, self.now + longest);
        }
    }

    /// The watch goes silent, and after a while is listed again.
    pub fn cut(&mut self, peer: usize, kind: Kind, silence: Range<Time>) {
        let now = self.now;
        let Some(watch) = self.watch(peer, kind) else { return };
        (watch.state, watch.list) = (State::Cut(watch.whole_as_of(now)), 0);
        self.trace(|_| format!("replica {peer} loses its watch of {}", kind.plural));
        self.trouble(peer, now);
        self.later_in_peer(peer, silence, move |world| {
            if world.watch(peer, kind).is_some_and(|watch| matches!(watch.state, State::Cut(_))) {
                world.list(peer, kind);
            }
        });
    }

    pub fn cut_all(&mut self, peer: usize, silence: Range<Time>) {
        for kind in Vec::from_iter(self.peers[peer].watches.iter().map(|watch| watch.kind)) {
            self.cut(peer, kind, silence.clone());
        }
    }
}
