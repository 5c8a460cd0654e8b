package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/internal/text/display"
	"countersign/internal/text/strictjson"
)

// Problem is a broken rule, and where in the document it is.
type Problem struct {
	Path    string `json:"path"` // such as $.properties[4].status
	Message string `json:"message"`
}

func (p Problem) String() string { return p.Path + ": " + p.Message }

type problems []Problem

const (
	maxProblems = 100
	maxDepth    = 16
)

func (ps *problems) add(path, format string, args ...any) {
	if len(*ps) < maxProblems {
		*ps = append(*ps, Problem{display.Cut(path, 200), fmt.Sprintf(format, args...)})
	}
}

// parse refuses a repeated key, because two JSON readers could each take a different value.
func parse(data []byte) (doc any, ps problems) {
	if err := json.Unmarshal(data, &doc); err != nil {
		ps.add("$", "is not JSON: %v", err)
		return nil, ps
	}
	tokens := json.NewDecoder(bytes.NewReader(data)) // Its errors were ruled out above.
	checkKeys(&ps, tokens, "$", 0)
	return doc, ps
}

// errFound ends checkKeys at the first problem.
var errFound = errors.New("a problem was found")

// checkKeys reads one value, and adds a problem for the first repeated key or excess of nesting in it.
func checkKeys(ps *problems, tokens *json.Decoder, path string, depth int) {
	open, _ := tokens.Token()
	if _, nested := open.(json.Delim); !nested {
		return
	}
	if depth == maxDepth {
		ps.add(path, "is nested more than %d deep", maxDepth)
		return
	}
	if open == json.Delim('[') {
		for i := 0; len(*ps) == 0 && tokens.More(); i++ {
			checkKeys(ps, tokens, fmt.Sprintf("%s[%d]", path, i), depth+1)
		}
		_, _ = tokens.Token()
		return
	}
	err := strictjson.Members(tokens, strictjson.Exact, func(key string) error {
		checkKeys(ps, tokens, fmt.Sprintf("%s.%.64s", path, key), depth+1)
		if len(*ps) > 0 {
			return errFound
		}
		return nil
	})
	if duplicate, ok := errors.AsType[*strictjson.DuplicateKeyError](err); ok {
		ps.add(fmt.Sprintf("%s.%.64s", path, duplicate.Key), "is given twice; keep one")
	}
}

// A shape checks the value at a path.
type shape func(ps *problems, path string, value any)

type fields map[string]shape

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func anyText(ps *problems, path string, value any) {
	if s, ok := value.(string); !ok {
		ps.add(path, "must be a string")
	} else if found := score.FindString(s); found != "" && !strings.HasSuffix(path, ".command") && !strings.HasSuffix(path, ".reference") {
		ps.add(path, "%.40q reads as a score, percentage or count of passes, which an assessment never gives", found)
	}
}

func words(ps *problems, path string, value any) {
	if s, ok := value.(string); ok && blank(s) {
		ps.add(path, "must not be blank")
	}
	anyText(ps, path, value)
}

func date(ps *problems, path string, value any) {
	s, _ := value.(string)
	if _, err := time.Parse(time.DateOnly, s); err != nil {
		ps.add(path, "must be a date such as 2030-01-31")
	}
}

func oneOf(allowed ...string) shape {
	return func(ps *problems, path string, value any) {
		if s, _ := value.(string); !slices.Contains(allowed, s) {
			ps.add(path, "must be one of %q", allowed)
		}
	}
}

func orNull(s shape) shape {
	return func(ps *problems, path string, value any) {
		if value != nil {
			s(ps, path, value)
		}
	}
}

func list(least int, item shape) shape {
	return func(ps *problems, path string, value any) {
		items, ok := value.([]any)
		if !ok {
			ps.add(path, "must be a list")
		} else if len(items) < least {
			ps.add(path, "must not be empty")
		}
		for i, v := range items {
			item(ps, fmt.Sprintf("%s[%d]", path, i), v)
		}
	}
}

// set is a list of distinct strings.
func set(item shape) shape {
	return func(ps *problems, path string, value any) {
		seen := map[string]bool{}
		list(0, func(ps *problems, path string, value any) {
			item(ps, path, value)
			if s, ok := value.(string); ok {
				if seen[s] {
					ps.add(path, "repeats an earlier item")
				}
				seen[s] = true
			}
		})(ps, path, value)
	}
}

func object(required, optional fields) shape {
	known := maps.Clone(required)
	maps.Copy(known, optional)
	return func(ps *problems, path string, value any) {
		o, ok := value.(map[string]any)
		if !ok {
			ps.add(path, "must be an object")
			return
		}
		for _, key := range slices.Sorted(maps.Keys(required)) {
			if _, ok := o[key]; !ok {
				ps.add(path+"."+key, "is missing")
			}
		}
		for _, key := range slices.Sorted(maps.Keys(o)) {
			if check := known[key]; check != nil {
				check(ps, path+"."+key, o[key])
			} else {
				ps.add(path+"."+key, "is not a field of v0.2; remove it")
			}
		}
	}
}
