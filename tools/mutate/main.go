// Command mutate removes each security guard in turn, and requires the guard's test to fail without it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"time"

	"countersign/test/testbed"
	"countersign/tools/mutate/guard"
)

func main() {
	list := flag.Bool("list", false, "name the guards and their tests, and run nothing")
	jobs := flag.Int("jobs", runtime.NumCPU(), "how many guards to try at once")
	flag.Parse()
	if err := run(flag.Args(), *list, max(*jobs, 1)); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

// selected returns the guards whose names match any of the patterns, or all if there is none.
func selected(root string, patterns []string) ([]guard.Guard, error) {
	guards, err := guard.All(root)
	if err != nil || len(patterns) == 0 {
		return guards, err
	}
	chosen := map[string]bool{}
	for _, text := range patterns {
		pattern, err := regexp.Compile("(?i)" + text)
		if err != nil {
			return nil, err
		}
		matched := false
		for _, g := range guards {
			if pattern.MatchString(g.Name) {
				chosen[g.Name] = true
				matched = true
			}
		}
		if !matched {
			return nil, fmt.Errorf("no guard's name matches %q; --list shows them", text)
		}
	}
	return slices.DeleteFunc(guards, func(g guard.Guard) bool { return !chosen[g.Name] }), nil
}

// tryAll prints each guard's verdict as it comes, and counts them.
// Tests spend much of their time waiting, so one guard's build overlaps another's test.
func tryAll(l *lab, guards []guard.Guard, jobs int) map[verdict]int {
	count := map[verdict]int{}
	var mu sync.Mutex
	var workers sync.WaitGroup
	queue := make(chan guard.Guard)
	for range jobs {
		workers.Go(func() {
			for g := range queue {
				began := time.Now()
				v, why := l.try(g)
				mu.Lock()
				count[v]++
				fmt.Printf("%-8s %s (%.0f s)\n         %s: %s\n", v, g.Name, time.Since(began).Seconds(), g.Test, why)
				mu.Unlock()
			}
		})
	}
	for _, g := range guards {
		queue <- g
	}
	close(queue)
	workers.Wait()
	return count
}

func run(args []string, list bool, jobs int) error {
	root, err := testbed.Root()
	if err != nil {
		return err
	}
	guards, err := selected(root, args)
	if err != nil {
		return err
	}
	if list {
		for _, g := range guards {
			fmt.Printf("%-48s %s\n", g.Name, g.Test)
		}
		return nil
	}
	l, err := newLab(root)
	if err != nil {
		return err
	}
	defer l.close()
	start := time.Now()
	count := tryAll(l, guards, jobs)
	fmt.Printf("%d of %d killed, %d survived, %d errors, in %.0f s\n", count[killed], len(guards), count[survived], count[broken], time.Since(start).Seconds())
	if count[killed] != len(guards) {
		return errors.New("not every guard was shown to be tested; see above")
	}
	return nil
}
