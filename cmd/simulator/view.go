package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/test/simulator"
)

// A fetcher decodes one resource of the control API.
type fetcher func(name string, into any) error

// withURL gives cmd the --url flag, and returns a fetcher that obeys it.
func withURL(cmd *cobra.Command) fetcher {
	url := cmd.Flags().String("url", cmp.Or(os.Getenv("SIMULATOR_URL"), "http://127.0.0.1:7001"),
		"the twilio_url that serve printed; SIMULATOR_URL sets the default")
	return func(name string, into any) error {
		addr := strings.TrimSuffix(strings.TrimPrefix(*url, "http://"), "/")
		if !simulator.Loopback(addr) {
			return cli.Usagef("--url %q is not a loopback URL, such as http://127.0.0.1:7001", *url)
		}
		resp, err := (&http.Client{Timeout: 30 * time.Second}).Get("http://" + addr + "/_sim/" + name)
		if err != nil {
			return fmt.Errorf("%w; start `simulator serve`, or pass --url", err)
		}
		defer func() { _ = resp.Body.Close() }()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %s; check --url", *url, resp.Status)
		}
		return json.NewDecoder(resp.Body).Decode(into)
	}
}

func newReceived() *cobra.Command {
	cmd := &cobra.Command{Use: "received", Short: "Print what Stripe, Slack, ntfy and the mail server hold, as JSON", Args: cobra.NoArgs}
	fetch := withURL(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var received simulator.Received
		if err := fetch("received", &received); err != nil {
			return err
		}
		indented, err := json.MarshalIndent(received, "", "  ")
		if err != nil {
			return err
		}
		return cli.Print(cmd, received, string(indented))
	}
	return cmd
}

func newPhone() *cobra.Command {
	cmd := &cobra.Command{Use: "phone [NUMBER]", Short: "Print the texts sent to one phone, or to all", Args: cobra.MaximumNArgs(1)}
	fetch := withURL(cmd)
	follow := cmd.Flags().Bool("follow", false, "keep printing texts as they arrive")
	code := cmd.Flags().Bool("code", false, "print only the newest code; fail if there is none")
	cmd.MarkFlagsMutuallyExclusive("follow", "code")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		number := strings.Join(args, "")
		if *code {
			return printCode(cmd, fetch, number)
		}
		return printTexts(cmd, fetch, number, *follow)
	}
	return cmd
}

func textsTo(fetch fetcher, number string) (texts []simulator.Text, err error) {
	var all []simulator.Text
	err = fetch("texts", &all)
	for _, text := range all {
		if number == "" || text.To == number {
			texts = append(texts, text)
		}
	}
	return texts, err
}

func printCode(cmd *cobra.Command, fetch fetcher, number string) error {
	texts, err := textsTo(fetch, number)
	if err != nil {
		return err
	}
	var code string
	for _, text := range texts {
		code = cmp.Or(text.Code, code)
	}
	if code == "" {
		return errors.New("no code has arrived yet")
	}
	return cli.Print(cmd, map[string]string{"code": code}, code)
}

func printTexts(cmd *cobra.Command, fetch fetcher, number string, follow bool) error {
	for shown := 0; ; {
		texts, err := textsTo(fetch, number)
		if err != nil {
			return err
		}
		for _, text := range texts[min(shown, len(texts)):] {
			// One line each, so that a body cannot pass for another text.
			line := fmt.Sprintf("%s %s to %s from %s: %s", text.Time.Format(time.TimeOnly), text.Channel, text.To, text.From, text.Body)
			if err := cli.Print(cmd, text, display.Line(line)); err != nil {
				return err
			}
		}
		shown = len(texts)
		if !follow {
			return nil
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
	}
}
