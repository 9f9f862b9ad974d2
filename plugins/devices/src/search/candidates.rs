//! Which of a node's devices could serve a request, each taken alone.

use std::{ptr, rc::Rc};

use berth_framework::{Cache, Node, Sym};
use foldhash::HashSet;

use crate::{
    api::{Amount, Ask, Attribute, Class, Device, Mode, PoolId, Request, Rule, TaintRule},
    pools::{CounterAmounts, Pool, Pools, consumed},
    selector::{Answer, Budget, Selectors},
};

/// What stays the same from one node to the next.
pub struct Surveyor<'a> {
    pools: &'a Pools,
    selectors: &'a Selectors,
    snapshot: &'a Cache,
    rules: Vec<&'a Rule>,
    pub budget: Budget,
}

/// The devices that one node can reach.
pub(super) struct Survey<'a> {
    surveyor: &'a Surveyor<'a>,
    offers: Vec<Offer<'a>>,
    /// The first thing that kept a device from a request, other than the ordinary.
    pub trouble: Option<Sym>,
}

struct Offer<'a> {
    id: &'a PoolId,
    pool: &'a Pool,
    device: &'a Device,
    spare_counters: Rc<CounterAmounts<'a>>,
}

/// One alternative of a request.
pub(super) struct Choice<'a> {
    pub ask: &'a Ask,
    pub count: usize,
    pub candidates: Vec<Candidate<'a>>,
}

pub struct Candidate<'a> {
    pub pool: &'a PoolId,
    pub device: &'a Device,
    /// One for each capacity, if the request would take a share of the device.
    pub shares: Vec<Share<'a>>,
    /// For each rule of the claim's constraints, the device's value, or `None` if the rule does not apply.
    pub(super) constrained_values: Vec<Option<Attribute<&'a str>>>,
    pub(super) draws_counters: bool,
    pub(super) spare_counters: Rc<CounterAmounts<'a>>,
}

pub struct Share<'a> {
    pub capacity: &'a Sym,
    pub amount: Amount,
    pub(super) spare: Amount,
}

impl Candidate<'_> {
    pub(super) fn is_exclusive(&self, ask: &Ask) -> bool {
        !ask.admin_access && !self.device.traits.make.shareable
    }
}

impl<'a> Surveyor<'a> {
    pub fn new(pools: &'a Pools, selectors: &'a Selectors, snapshot: &'a Cache) -> Self {
        fn rules<const VERSION: usize>(snapshot: &Cache) -> impl Iterator<Item = &Rule> {
            snapshot.objects_in::<TaintRule<VERSION>>(&Sym::default()).map(|(_, rule)| &rule.spec)
        }
        let rules = rules::<0>(snapshot).chain(rules::<1>(snapshot)).chain(rules::<2>(snapshot)).collect();
        Self { pools, selectors, snapshot, rules, budget: Budget::new(pools.device_count()) }
    }

    pub fn class(&self, name: &Sym) -> Option<&'a Class> {
        self.snapshot.object(&Sym::default(), name)
    }

    /// Whether who holds the pool's devices could matter to this alternative.
    pub fn could_use(&self, ask: &Ask, id: &PoolId) -> bool {
        let Some((class, pool)) = self.class(&ask.device_class_name).zip(self.pools.get(id)) else {
            return true;
        };
        pool.devices().any(|device| self.selects(ask, class, device) != Ok(false))
    }

    /// How many of a node's devices the alternative selects, and how many of those it could have now.
    pub fn census(&self, ask: &Ask, node: &Node) -> (usize, usize) {
        let Some(class) = self.class(&ask.device_class_name) else { return (0, 0) };
        let mut offers = self.survey(node).offers;
        offers
            .retain(|offer| self.selects(ask, class, offer.device) == Ok(true) && offer.is_large_enough(ask));
        let usable = offers.iter().filter(|offer| self.usable(ask, offer).is_some());
        (offers.len(), usable.count())
    }

    /// How many times at most the alternative could get one device on these nodes. A device that several of them
    /// reach counts once.
    pub fn count_allocations<'n>(&self, ask: &Ask, nodes: impl Iterator<Item = &'n Node>) -> i64 {
        let Some(class) = self.class(&ask.device_class_name) else { return 0 };
        let mut counted = HashSet::default();
        let offers = nodes.flat_map(|node| self.survey(node).offers);
        let selected = offers.filter(|it| {
            counted.insert(ptr::from_ref(it.device)) && self.selects(ask, class, it.device) == Ok(true)
        });
        let count_shares = |candidate: Candidate| {
            let counts =
                candidate.shares.iter().filter_map(|share| share.spare.0.checked_div(share.amount.0));
            match candidate.is_exclusive(ask) {
                true => 1,
                false => counts.min().and_then(|count| i64::try_from(count).ok()).unwrap_or(i64::MAX),
            }
        };
        selected.filter_map(|offer| self.usable(ask, &offer)).map(count_shares).fold(0, i64::saturating_add)
    }

    /// `None` if the device is taken, tainted or in trouble.
    fn usable<'o>(&self, ask: &Ask, offer: &Offer<'o>) -> Option<Candidate<'o>> {
        let is_free = ask.admin_access || !offer.is_taken();
        (is_free && offer.trouble().is_none() && self.tolerates(ask, offer)).then(|| offer.candidate(ask))?
    }

    pub(super) fn survey(&'a self, node: &Node) -> Survey<'a> {
        let mut offers = Vec::new();
        for (id, pool) in self.pools.around(node) {
            let mut spare = None;
            for device in pool.devices().filter(|device| device.reach.covers(node)) {
                let spare_counters = spare.get_or_insert_with(|| Rc::new(pool.spare_counters())).clone();
                offers.push(Offer { id, pool, device, spare_counters });
            }
        }
        // A device that is ready now beats one that must first be attached.
        offers.sort_by_key(|offer| !offer.device.terms.binding_conditions.is_empty());
        Survey { surveyor: self, offers, trouble: None }
    }

    fn selects(&self, ask: &Ask, class: &Class, device: &Device) -> Answer {
        self.selectors.all_match(
            class.spec.selectors.iter().chain(&ask.selectors),
            &device.traits,
            &self.budget,
        )
    }

    fn tolerates(&self, ask: &Ask, Offer { id, device, .. }: &Offer) -> bool {
        let taints = |rule: &Rule| {
            let Some(scope) = rule.device_selector.as_ref().filter(|it| it.names(id, &device.name)) else {
                return false;
            };
            let of_class = match scope.device_class_name.as_ref().map(|name| self.class(name)) {
                Some(Some(class)) => &*class.spec.selectors,
                Some(None) => return false,
                None => &[],
            };
            self.selectors.all_match(of_class.iter().chain(&scope.selectors), &device.traits, &self.budget)
                != Ok(false)
        };
        device.terms.taints.iter().all(|taint| ask.tolerates(taint))
            && self.rules.iter().all(|rule| ask.tolerates(&rule.taint) || !taints(rule))
    }
}

impl<'a> Survey<'a> {
    /// A selector that fails rules out its own alternative and all later ones.
    pub fn choices(&mut self, request: &'a Request) -> Vec<Choice<'a>> {
        let mut choices = Vec::new();
        for ask in request.alternatives() {
            match self.choice(ask) {
                Ok(choice) => choices.extend(choice),
                Err(cause) => {
                    self.trouble =
                        Some(format!("node(s) had a device on which a CEL selector failed ({cause})").into());
                    break;
                }
            }
        }
        choices
    }

    fn choice(&mut self, ask: &'a Ask) -> Result<Option<Choice<'a>>, Sym> {
        let Some(class) = self.surveyor.class(&ask.device_class_name) else { return Ok(None) };
        let wants_all = ask.allocation_mode == Mode::All;
        let mut candidates = Vec::new();
        for offer in &self.offers {
            // Nobody can tell what "all" is while part of a pool is missing.
            let is_unknowable = wants_all && !offer.pool.is_whole;
            let is_taken = offer.is_taken() && !ask.admin_access;
            let is_irrelevant = (is_taken && !wants_all)
                || !self.surveyor.selects(ask, class, offer.device)?
                || !offer.is_large_enough(ask);
            if is_irrelevant && !is_unknowable {
                continue;
            }
            let candidate = self.surveyor.usable(ask, offer);
            if candidate.is_none() {
                self.trouble = self.trouble.take().or_else(|| offer.trouble());
            }
            match candidate {
                Some(candidate) => candidates.push(candidate),
                None if wants_all => return Ok(None),
                None => {}
            }
        }
        let count = if wants_all { candidates.len().max(1) } else { ask.count() };
        Ok((count <= candidates.len()).then_some(Choice { ask, count, candidates }))
    }
}

impl<'a> Offer<'a> {
    fn is_taken(&self) -> bool {
        self.pool
            .holders(&self.device.name)
            .iter()
            .any(|it| it.is_none() || !self.device.traits.make.shareable)
    }

    fn is_large_enough(&self, ask: &Ask) -> bool {
        let traits = &self.device.traits;
        ask.capacity.requests.iter().all(|(name, amount)| {
            traits
                .make
                .capacity
                .iter()
                .any(|(own, it)| traits.split(own) == traits.split(name) && it.value >= *amount)
        })
    }

    fn trouble(&self) -> Option<Sym> {
        match self.pool.unsupported_field().or(self.device.terms.unsupported.as_deref()) {
            Some(field) => {
                Some(format!("node(s) had a ResourceSlice with {field}, which Berth does not support").into())
            }
            None => {
                (!self.pool.is_whole).then(|| "node(s) had an incomplete or invalid resource pool".into())
            }
        }
    }

    /// `None` if the device's policy forbids the share, or it has too little left.
    fn candidate(&self, ask: &Ask) -> Option<Candidate<'a>> {
        let (traits, holders) = (&self.device.traits, self.pool.holders(&self.device.name));
        let mut shares = Vec::new();
        for (name, capacity) in
            traits.make.capacity.iter().filter(|_| traits.make.shareable && !ask.admin_access)
        {
            let asked = ask.capacity.requests.iter().find(|(it, _)| traits.split(it) == traits.split(name));
            let spare = capacity.value.minus(consumed(holders, name));
            let amount = capacity
                .share(asked.map(|(_, amount)| *amount))
                .filter(|it| (0..=spare.0).contains(&it.0))?;
            shares.push(Share { capacity: name, amount, spare });
        }
        Some(Candidate {
            pool: self.id,
            device: self.device,
            shares,
            constrained_values: Vec::new(),
            draws_counters: !self.device.terms.consumes.is_empty() && holders.is_empty() && !ask.admin_access,
            spare_counters: self.spare_counters.clone(),
        })
    }
}
