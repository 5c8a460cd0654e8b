/*
 * Two requests and two brokers on one ledger. Each atomic step is one ledger
 * transaction or one event at a provider. docs/reference/testing.md states the bounds.
 *
 * guard(NAME, condition) is a check that the code makes; -DOFF=NAME removes it.
 * move(type, from, to) is a row of ledger.Transitions, and model_test.go holds
 * the two to the same set.
 */
mtype = { new, pending, approved, running, denied, done, failed, unknown,
	idle, sending, answered, refused, lost };
mtype:guards = { NONE, SWITCH, LATCH, VOID, POLICY, EXPIRY, FACTS, APPROVAL, QUORUM, BUDGET, ONCE, BOUND, FRESH,
	SAME_KEY, IDEMPOTENT, RESEND_SWITCH, RESEND_POLICY, RESEND_REFUSAL, KEEP_BUDGET, ATTEMPT, TERMS, VERDICT, NONCE };

#ifndef OFF
#define OFF NONE
#endif
#define guard(name, condition) (OFF == name || (condition))
#define promise(name, condition) name = (condition); assert(name)
#define move(type, from, to) assert(OFF != NONE || status[r] == from); status[r] = to
#define NOBODY 2
#define SIGN_IN 3
#define LIMIT 1

/* The ledger. Each request costs 1. */
mtype status[2] = new;
byte quorum[2], votes[2];
bit idempotent[2], version[2], expired[2], moved[2], reserved[2], resent[2];
bit policy, killed;
bit latched; /* kill has returned, and no transaction has moved it into the ledger yet */
byte live = NOBODY, sid = NOBODY; /* the request that the phone's code is bound to, and that code */

bit usedUp; /* the nonce of the assertion */

/* A passkey makes one assertion, for a request or to sign in. The gateway may show it to either broker, for anything, at any time. */
bit hasPasskey;
byte asserted = NOBODY;

/* The providers. A code is known by the request that it was first sent for. */
byte code = NOBODY;
byte effects[2];
bit declined[2], straggler[2];

/* What a broker holds in memory, at 2 * broker + request. */
mtype step[4] = idle;
bit attempt[4];
/* And what the one that holds the phone has heard from the provider, but not yet stored. */
byte started = NOBODY, startedFor = NOBODY, checked = NOBODY;

/* What only the checker knows. */
byte consent[2];
bit wasKilled[2]; /* it was waiting at a kill, which the ledger knows too: it is void, though not yet denied */
bit late[4];      /* it was claimed after kill returned, by a transaction that had begun before */
bit authority = 1, once = 1, stopped = 1, budget = 1, binding = 1;

#define spent (reserved[0] + reserved[1])
#define free (started == NOBODY && checked == NOBODY)
#define waiting(r) (status[r] == pending || status[r] == approved)

inline reach() { /* A call reaches the provider. */
	if
	:: idempotent[r] && !guard(SAME_KEY, false) && (effects[r] > 0 || declined[r])
	:: else ->
		if
		:: effects[r]++
		:: effects[r] == 0 -> declined[r] = 1
		fi
	fi;
	promise(once, effects[r] <= 1);
	promise(budget, effects[0] + effects[1] <= LIMIT)
}

inline forget() { /* What no longer matters is cleared, which keeps the search small. */
	votes[r] = 0; consent[r] = 0; expired[r] = 0; moved[r] = 0; wasKilled[r] = 0; quorum[r] = 0
}

inline act() {
	promise(stopped, !killed);
	promise(authority, version[r] == policy && consent[r] >= quorum[r]);
	forget();
	step[me] = sending;
	late[me] = latched;
	attempt[me] = resent[r]
}

inline vote() {
	votes[r]++;
	if
	:: guard(QUORUM, votes[r] >= quorum[r]) -> move(approve, pending, approved)
	:: else -> move(approve, pending, pending)
	fi
}

inline agree() { consent[r] = (consent[r] < quorum[r] -> consent[r] + 1 : consent[r]) }

proctype worker(byte b; byte r) {
	byte me = 2 * b + r;
end:	do
	/* A new request, decided outside the transaction under a policy that may since have changed. */
	:: atomic { b == r && status[r] == new ->
		if
		:: move(deny, new, failed); forget()
		:: move(deny, new, denied); forget()
		:: guard(SWITCH, !killed) && guard(BUDGET, spent < LIMIT) ->
			if
			:: version[r] = policy
			:: guard(POLICY, false) -> version[r] = 0
			fi;
			if
			:: guard(APPROVAL, quorum[r] == 0) -> move(claim, new, running); reserved[r] = 1; act()
			:: else -> move(hold, new, pending)
			fi
		fi }
	/* Either broker may come to claim an approved request, even after the other has. */
	:: atomic { step[me] == idle && (status[r] == approved || status[r] == running && guard(ONCE, false)) ->
		if
		:: guard(EXPIRY, !expired[r]) && guard(FACTS, !moved[r]) && guard(VOID, !wasKilled[r]) && !killed && version[r] == policy && guard(BUDGET, spent - reserved[r] < LIMIT) ->
			promise(authority, !expired[r] && !moved[r] && !wasKilled[r]);
			move(claim, approved, running); reserved[r] = 1; act()
		:: else -> move(deny, approved, denied); forget()
		fi }

	/* Codes. A provider that has one pending sends that one again. */
	:: atomic { b == 0 && status[r] == pending && live == NOBODY && free ->
		if
		:: code == NOBODY -> code = r; started = r; startedFor = r
		:: else ->
			if
			:: guard(FRESH, false) -> started = code; startedFor = r
			:: else -> code = NOBODY
			fi
		fi }
	:: atomic { b == 0 && startedFor == r ->
		if
		:: status[r] == pending -> move(code, pending, pending); live = r; sid = started
		:: else
		fi; started = NOBODY; startedFor = NOBODY }
	:: atomic { b == 0 && status[r] == pending && guard(BOUND, live == r) && code != NOBODY && code == sid && free ->
		promise(binding, code == r);
		agree(); code = NOBODY; checked = r }
	:: atomic { b == 0 && checked == r -> checked = NOBODY; live = NOBODY; sid = NOBODY;
		if
		:: status[r] == pending -> vote()
		:: else
		fi }

	/* Passkeys. A notice grants nothing. */
	:: atomic { b == 0 && status[r] == pending -> move(notice, pending, pending) }
	:: atomic { b == 0 && hasPasskey && asserted == NOBODY && status[r] == pending ->
		if
		:: asserted = r; agree()
		:: asserted = SIGN_IN
		fi }
	:: atomic { asserted != NOBODY && status[r] == pending &&
		guard(VERDICT, asserted != SIGN_IN) && guard(TERMS, asserted != 1 - r) && guard(NONCE, !usedUp) ->
		promise(binding, asserted == r);
		usedUp = 1; vote() }

	/* The effect. The reply may be lost, or the call turned away unprocessed. */
	:: atomic { step[me] == sending ->
		if
		:: late[me] && !guard(LATCH, !latched && !killed) -> step[me] = (attempt[me] == 0 -> refused : lost)
		:: else -> promise(stopped, !late[me]);
			if
			:: reach(); step[me] = (effects[r] > 0 -> answered : refused)
			:: straggler[r] = 1; step[me] = lost
			:: step[me] = (guard(RESEND_REFUSAL, attempt[me] == 0) -> refused : lost)
			fi
		fi; late[me] = 0 }
	:: atomic { b == 0 && straggler[r] -> straggler[r] = 0; reach() }
	:: atomic { step[me] == answered || step[me] == refused || step[me] == lost ->
		if
		:: guard(ATTEMPT, attempt[me] == resent[r]) && status[r] == running ->
			if
			:: step[me] == answered -> move(outcome, running, done)
			:: step[me] == refused -> move(outcome, running, failed); reserved[r] = 0
			:: step[me] == lost -> move(outcome, running, unknown); reserved[r] = !guard(KEEP_BUDGET, false)
			fi
		:: attempt[me] == resent[r] && status[r] == unknown && step[me] == refused -> move(outcome, unknown, failed); reserved[r] = 0
		:: else
		fi; step[me] = idle; attempt[me] = 0 }

	/* Recovery. A broker may take another for dead at any time, rightly or not. */
	:: atomic { status[r] == running && step[me] == idle -> move(outcome, running, unknown) }
	:: atomic { status[r] == unknown && effects[r] > 0 -> move(outcome, unknown, done) }
	:: atomic { status[r] == done -> move(readback, done, done) }
	:: atomic { status[r] == unknown && step[me] == idle && !resent[r] &&
		guard(IDEMPOTENT, idempotent[r]) && guard(RESEND_SWITCH, !killed) && guard(RESEND_POLICY, version[r] == policy) ->
		move(resend, unknown, running); resent[r] = 1; act() }
	od
}

inline cancel() {
	if
	:: status[r] == pending -> move(deny, pending, denied); forget()
	:: status[r] == approved -> move(deny, approved, denied); forget()
	:: else
	fi
}

proctype world() {
	byte r;
end:	do
	/* Kill writes the latch. What it and a new policy void is denied later, as by a cancel. */
	:: atomic { !killed && !latched -> latched = 1 }
	:: atomic { latched -> latched = 0; killed = 1; for (r : 0 .. 1) { wasKilled[r] = waiting(r) }; r = 0 }
	:: atomic { killed -> killed = 0; for (r : 0 .. 3) { late[r] = 0 }; r = 0 }
	:: atomic { !policy -> policy = 1 }
	/* A person denies or the agent cancels; time runs out; the facts change. */
	:: atomic { select (r : 0 .. 1);
		if
		:: cancel()
		:: waiting(r) && !moved[r] -> expired[r] = 1
		:: waiting(r) && !expired[r] -> moved[r] = 1
		fi; r = 0 }
	/* A code is retired, and canceling it at the provider may fail; or it lapses there. */
	:: atomic { live != NOBODY -> live = NOBODY; sid = NOBODY }
	:: atomic { code != NOBODY -> code = NOBODY }
	/* A broker crashes, and forgets what it held, any number of times. A call that it had sent may still arrive. */
	:: atomic { !free -> started = NOBODY; startedFor = NOBODY; checked = NOBODY }
	:: atomic { select (r : 0 .. 3); straggler[r % 2] = straggler[r % 2] || step[r] == sending && !late[r]; step[r] = idle; attempt[r] = 0; late[r] = 0; r = 0 }
	od
}

init {
	atomic {
		idempotent[0] = 1;
		if
		:: quorum[0] = 0; quorum[1] = 0; idempotent[1] = 1
		:: quorum[0] = 1; quorum[1] = 1; idempotent[1] = 0
		:: quorum[0] = 2; quorum[1] = 0; idempotent[1] = 0
		:: quorum[0] = 2; quorum[1] = 1; idempotent[0] = 0; hasPasskey = 1
		fi;
		run worker(0, 0); run worker(0, 1); run worker(1, 0); run worker(1, 1); run world()
	}
}
