package check

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

const matchTimeout = time.Second

var (
	// Escapes and class syntax that regexp2 accepts, but not with PCRE's meaning.
	onlyPCRE = regexp.MustCompile(`(?:^|[^\\])(?:\\\\)*(?:\\[CHKNRVXghov<']|\[[^\]]*-\[[^:])`)
	// How these match a byte over 127 depends on the broker's Erlang.
	byLocale = regexp.MustCompile(`\\[wWbBsS]|\[:|\(\?[a-zA-Z]*i`)
)

// patterns matches names as the broker does, with PCRE on their bytes. It records each match
// that it could not decide, so that no caller can ignore the failure.
type patterns struct {
	compiled map[string]matcher
	failed   map[pattern]error
}

type matcher func(name string) (bool, error)

// A pattern is a regular expression of the broker's.
type pattern struct {
	text   string
	policy *policy // the policy that has the pattern, or nil
	source string  // describes the source if policy is nil
}

// match reports whether p matches name, and whether that is known.
func (ps *patterns) match(p pattern, name string) (matches, known bool) {
	if ps.compiled == nil {
		ps.compiled, ps.failed = map[string]matcher{}, map[pattern]error{}
	}
	if ps.compiled[p.text] == nil {
		ps.compiled[p.text] = compile(p.text)
	}
	matches, err := ps.compiled[p.text](name)
	if err != nil && ps.failed[p] == nil {
		ps.failed[p] = err
	}
	return matches, err == nil
}

func (ps *patterns) failures() []Finding {
	var findings []Finding
	for p := range ps.failed {
		f := Finding{Level: Unchecked, Key: "pattern"}
		source := p.source
		if p.policy != nil {
			source, f.Policy, f.Operator = p.policy.String(), p.policy.Name, p.policy.operator
		}
		f.Problem = fmt.Sprintf("cannot tell what the pattern %q of %s matches, since %v; write it in a simpler way", p.text, source, ps.failed[p])
		findings = append(findings, f)
	}
	slices.SortFunc(findings, func(a, b Finding) int { return strings.Compare(a.Problem, b.Problem) })
	return findings
}

func compile(text string) matcher {
	match := compileRunes(runePerByte(text))
	return func(name string) (bool, error) {
		subject := runePerByte(name)
		if subject != name && byLocale.MatchString(text) {
			return false, fmt.Errorf("it has classes of characters or ignores case, and %q is not ASCII", name)
		}
		return match(subject)
	}
}

// compileRunes prefers package regexp, which matches in linear time. Look-ahead, as in the
// common ^(?!amq\.), needs regexp2.
func compileRunes(text string) matcher {
	if re, err := regexp.Compile(text); err == nil {
		return func(name string) (bool, error) { return re.MatchString(name), nil }
	}
	re, err := regexp2.Compile(text, regexp2.RE2)
	if err != nil || onlyPCRE.MatchString(text) {
		return func(string) (bool, error) { return false, errors.New("it has syntax that only PCRE knows") }
	}
	re.MatchTimeout = matchTimeout
	var timeoutErr error // after one timeout, the remaining names fail at once
	return func(name string) (bool, error) {
		if timeoutErr != nil {
			return false, timeoutErr
		}
		matches, err := re.MatchString(name)
		if err != nil {
			timeoutErr = errors.New("matching it takes too long")
		}
		return matches, timeoutErr
	}
}

func runePerByte(s string) string {
	runes := make([]rune, len(s))
	for i := range len(s) {
		runes[i] = rune(s[i])
	}
	return string(runes)
}
