package letters

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/dlx"
)

// likeErrors are errors by their pattern. Since the patterns differ, it also shows that unlike errors stay apart.
var likeErrors = map[string][]string{
	"order # not found":   {"order 42 not found", "order 1,234,567 not found", "order ORD-2026-0042 not found", "order -1 not found"},
	"order # was shipped": {"order 42 was shipped"},
	"order ##: declined":  {"order #42: declined", "order #7: declined"},
	"no user #": {
		"no user 3f2504e0-4f89-11d3-9a0c-0305e82c3301", "no user 507f1f77bcf86cd799439011", "no user deadbeef", "no user 0xc000123abc",
		"no user cus_NffrFeUfNVxHib", "no user 01ARZ3NDEKTSV4RRFFQ69G5FAV", "no user ann@example.com", "no user josé.o+shop@münchen.example",
	},
	`no user "#"`: {`no user "ann@example.com"`, `no user "42"`},
	"dial tcp #: connect: connection refused": {
		"dial tcp 10.0.0.7:5432: connect: connection refused", "dial tcp [2001:db8::1]:443: connect: connection refused",
		"dial tcp [::1]:80: connect: connection refused", "dial tcp localhost:80: connect: connection refused",
		"dial tcp db.example.com:5432: connect: connection refused",
	},
	"dial tcp #: i/o timeout": {"dial tcp 10.0.0.7:5432: i/o timeout"},
	"read tcp #: reset":       {"read tcp 10.0.0.1:50312->10.0.0.7:443: reset", "read tcp [fe80::a]:1->[fe80::b]:443: reset"},
	"gave up after #":         {"gave up after 30s", "gave up after 1m2.5s", "gave up after 250ms", "gave up after 17.3µs"},
	"expired at #":            {"expired at 2026-01-31T09:00:00Z", "expired at 2026-02-01T10:11:12.345+01:00", "expired at 2026-01-31 09:00:00", "expired at May 5, 2026"},
	"expired at # GMT":        {"expired at Sat, 31 Jan 2026 09:00:00 GMT", "expired at Sunday, February 1 2026 10:00 GMT"},
	"May not pay":             {"May not pay"},
	"no items [#]":            {"no items [1]", "no items [1 2 3]", "no items [4, 5]"},
	"over by $#":              {"over by $1,234.56", "over by $3"},
	"订单#不存在":                  {"订单42不存在", "订单7不存在"},
	"订单#已发货":                  {"订单42已发货"},

	`Get "https://shop.example/orders/#": EOF`: {`Get "https://shop.example/orders/1": EOF`, `Get "https://shop.example/orders/22": EOF`},
	`Get "https://shop.example/users/#": EOF`:  {`Get "https://shop.example/users/1": EOF`},

	"charge #: status 503":       {"charge 1: status 503", "charge 2: status 503"},
	"charge #: status 404":       {"charge 1: status 404"},
	"HTTP 429":                   {"HTTP 429"},
	"gateway returned 502":       {"gateway returned 502"},
	"query returned # rows":      {"query returned 2 rows", "query returned 17 rows"},
	"sh: exit status 1":          {"sh: exit status 1"},
	"sh: exit status 137":        {"sh: exit status 137"},
	"unknown zip code #":         {"unknown zip code 10115", "unknown zip code 94103"},
	"failed (SQLSTATE 40P01)":    {"failed (SQLSTATE 40P01)"},
	"failed (SQLSTATE 23505)":    {"failed (SQLSTATE 23505)"},
	"x509: bad utf-8 in int64":   {"x509: bad utf-8 in int64"},
	"at charge.go:#":             {"at charge.go:12"},
	"at refund.go:#":             {"at refund.go:12"},
	"ErrWrongLength":             {"ErrWrongLength"},
	"HttpStatusCheck":            {"HttpStatusCheck"},
	"SSLHandshakeException":      {"SSLHandshakeException"},
	"the facade is missing":      {"the facade is missing"},
	`unknown field "tax"`:        {`unknown field "tax"`},
	"std::bad_alloc":             {"std::bad_alloc"},
	"Traceback: ... KeyError: #": {"Traceback:\n  line 3\nKeyError: 7\n", "Traceback:\r\n  line 9\r\n  in f\r\nKeyError: 8"},
	"Traceback: ... OSError":     {"Traceback:\n  line 3\nOSError"},
	"bad page:":                  {"bad page:\n" + strings.Repeat("x", 2040) + "\na", "bad page:\n" + strings.Repeat("x", 2040) + "\nb"},
	"":                           {"", " \n"},
}

func TestLikeErrorsFallTogether(t *testing.T) {
	for want, texts := range likeErrors {
		for _, text := range texts {
			if got := pattern(text); got != want {
				t.Errorf("%.80q became %q, want %q", text, got, want)
			}
		}
	}
}

// An ID of letters alone can look like a name, so a few are missed.
func TestRandomIDsAreMasked(t *testing.T) {
	const base62 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		alphabet         string
		length, mostLeft int
	}{{base62[:16], 8, 0}, {base62[:16], 24, 0}, {base62, 14, 50}, {base62, 24, 2}} {
		left := 0
		for range 10_000 {
			id := make([]byte, c.length)
			for i := range id {
				id[i] = c.alphabet[random.IntN(len(c.alphabet))]
			}
			if mask("no ch_"+string(id)+" here") != "no # here" {
				left++
			}
		}
		if left > c.mostLeft {
			t.Errorf("%d of 10,000 IDs of %d characters in base %d were not masked", left, c.length, len(c.alphabet))
		}
	}
}

func FuzzPattern(f *testing.F) {
	for _, text := range []string{"-", "+1-", "[::", "::1]", "é\xc3", "a.-@", strings.Repeat("é ", 900) + "\n" + strings.Repeat("y", 400)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := pattern(text)
		if len(got) > 2*maxPattern+len("... ... ...") || strings.Contains(got, "\n") || utf8.ValidString(text) && !utf8.ValidString(got) {
			t.Errorf("%q became %q", text, got)
		}
	})
}

func TestCauseID(t *testing.T) {
	failed, expired := CauseOf(&dlx.Letter{Reason: dlx.Failed, Error: "order 1"}), CauseOf(&dlx.Letter{Reason: dlx.Expired, Error: "order 1"})
	// It is in shared URLs and in scripts, so it must not change by accident.
	if failed.ID() != "ce581b69ffc0" || expired.ID() == failed.ID() {
		t.Errorf("the IDs are %s and %s", failed.ID(), expired.ID())
	}
}

func TestGroups(t *testing.T) {
	var gs Groups
	for _, l := range []dlx.Letter{
		{Error: "rare"}, {Error: "order 2", FailedAt: noon.Add(time.Hour)}, {Error: "order 1", FailedAt: noon}, {Error: "order 3"},
		{Error: "code 7 in 1s", FailedAt: noon}, {Error: "code 7 in 1s", FailedAt: noon},
	} {
		gs.Add(&l)
	}
	all := gs.Largest(10)
	if g := all[0]; len(all) != 3 || g.Pattern != "order #" || g.Count != 3 || g.Example != "order 2" || !g.Varies || g.First != noon || g.Last != noon.Add(time.Hour) {
		t.Errorf("the groups are %+v", all)
	}
	if all[1].Count != 2 || all[1].Varies || !all[2].First.IsZero() {
		t.Errorf("the smaller groups are %+v", all[1:])
	}
	if top := gs.Largest(1); len(top) != 2 || top[0].Other() || !top[1].Other() || top[1].Count != 3 || top[1].First != noon {
		t.Errorf("the largest and the rest are %+v", top)
	}
}

func TestGroupsAreBounded(t *testing.T) {
	var gs Groups
	for i := range MaxGroups + 5 {
		gs.Add(&dlx.Letter{Reason: dlx.Reason(fmt.Sprint(i))})
	}
	gs.Add(&dlx.Letter{Reason: "7"})
	all := gs.Largest(2 * MaxGroups)
	if last := all[len(all)-1]; len(all) != MaxGroups+1 || !last.Other() || last.Count != 5 || all[0].Reason != "7" || all[0].Count != 2 {
		t.Errorf("there are %d groups, from %+v to %+v", len(all), all[0], last)
	}
}
