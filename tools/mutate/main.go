// Command mutate removes each security guard in turn, and requires the guard's test to fail without it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"countersign/test/testbed"
	"countersign/tools/mutate/guard"
)

func main() {
	list := flag.Bool("list", false, "name the guards and their tests, and run nothing")
	flag.Parse()
	if err := run(flag.Args(), *list); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

// selected returns the guards whose name matches the pattern, or all without one.
func selected(root string, args []string) ([]guard.Guard, error) {
	guards, err := guard.All(root)
	switch {
	case err != nil || len(args) == 0:
		return guards, err
	case len(args) > 1:
		return nil, errors.New("give one pattern, such as 'door|approval'")
	}
	pattern, err := regexp.Compile("(?i)" + args[0])
	if err != nil {
		return nil, err
	}
	if guards = slices.DeleteFunc(guards, func(g guard.Guard) bool { return !pattern.MatchString(g.Name) }); len(guards) == 0 {
		return nil, fmt.Errorf("no guard's name matches %q; --list shows them", args[0])
	}
	return guards, nil
}

func run(args []string, list bool) error {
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
	start, count := time.Now(), map[verdict]int{}
	for _, g := range guards {
		began := time.Now()
		v, why := l.try(g)
		count[v]++
		fmt.Printf("%-8s %s (%.0f s)\n         %s: %s\n", v, g.Name, time.Since(began).Seconds(), g.Test, why)
	}
	fmt.Printf("%d of %d killed, %d survived, %d errors, in %.0f s\n", count[killed], len(guards), count[survived], count[broken], time.Since(start).Seconds())
	if count[killed] != len(guards) {
		return errors.New("not every guard was shown to be tested; see above")
	}
	return nil
}
