package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/pkg/action"
	"countersign/test/simulator"
)

type serveFlags struct {
	twilio, stripe, smtp, smtpTLS, smtpCA string
	slack, ntfy                           string
	helpdesk                              string
	tickets, charges                      []string
	psd2                                  bool
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the servers, and print their addresses and credentials as one line of JSON",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return serve(cmd, f) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.twilio, "twilio", "127.0.0.1:7001", "loopback `address` for Twilio; port 0 picks a free one")
	flags.StringVar(&f.stripe, "stripe", "127.0.0.1:7002", "loopback `address` for Stripe")
	flags.StringVar(&f.smtp, "smtp", "127.0.0.1:7003", "loopback `address` for SMTP")
	flags.StringVar(&f.slack, "slack", "127.0.0.1:0", "loopback `address` for Slack")
	flags.StringVar(&f.ntfy, "ntfy", "127.0.0.1:0", "loopback `address` for ntfy")
	flags.StringVar(&f.helpdesk, "helpdesk", "127.0.0.1:0", "loopback `address` for the helpdesk")
	flags.StringArrayVar(&f.tickets, "ticket", nil, "seed a ticket with this `TEXT`, numbered from 1; repeatable")
	flags.StringVar(&f.smtpTLS, "smtp-tls", "starttls", "starttls or implicit")
	flags.StringVar(&f.smtpCA, "smtp-ca", "", "write the SMTP server's certificate to this `file`")
	flags.StringArrayVar(&f.charges, "charge",
		[]string{"ch_1=500.00:USD", "ch_2=500.00:USD", "ch_3=80.00:EUR", "ch_4=5000:JPY"}, "seed a charge, as `ID=AMOUNT:CURRENCY`; repeatable")
	flags.BoolVar(&f.psd2, "psd2", false, "bind each code to an amount and payee")
	return cmd
}

func serve(cmd *cobra.Command, f serveFlags) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	mode := simulator.TLSMode(f.smtpTLS)
	if mode != simulator.StartTLS && mode != simulator.ImplicitTLS {
		return cli.Usagef("--smtp-tls is starttls or implicit, not %q", f.smtpTLS)
	}
	twilio, err := simulator.NewTwilio(f.twilio)
	if err != nil {
		return fmt.Errorf("--twilio: %w", err)
	}
	defer twilio.Close()
	twilio.Configure(simulator.VerifyOptions{PSD2: f.psd2})
	stripe, err := simulator.NewStripe(f.stripe)
	if err != nil {
		return fmt.Errorf("--stripe: %w", err)
	}
	defer stripe.Close()
	if err := seed(stripe, f.charges); err != nil {
		return err
	}
	smtp, err := simulator.NewSMTP(f.smtp, mode)
	if err != nil {
		return fmt.Errorf("--smtp: %w", err)
	}
	defer smtp.Close()
	if f.smtpCA != "" {
		if err := os.WriteFile(f.smtpCA, smtp.CertPEM, 0o644); err != nil {
			return fmt.Errorf("--smtp-ca: %w", err)
		}
	}
	slack, err := simulator.NewSlack(f.slack)
	if err != nil {
		return fmt.Errorf("--slack: %w", err)
	}
	defer slack.Close()
	ntfy, err := simulator.NewNtfy(f.ntfy)
	if err != nil {
		return fmt.Errorf("--ntfy: %w", err)
	}
	defer ntfy.Close()
	helpdesk, err := simulator.NewHelpdesk(f.helpdesk)
	if err != nil {
		return fmt.Errorf("--helpdesk: %w", err)
	}
	defer helpdesk.Close()
	for i, text := range f.tickets {
		helpdesk.AddTicket(i+1, text)
	}
	simulator.Control(twilio, stripe, smtp, slack, ntfy)
	if err := json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{
		"twilio_url": twilio.URL, "twilio_account_sid": simulator.TwilioAccountSID, "twilio_auth_token": simulator.TwilioAuthToken,
		"twilio_verify_service": simulator.TwilioVerifyService, "twilio_from": simulator.TwilioFrom,
		"stripe_url": stripe.URL, "stripe_key": simulator.StripeKey,
		"smtp_addr": smtp.Addr, "smtp_tls": f.smtpTLS, "smtp_user": simulator.SMTPUser, "smtp_password": simulator.SMTPPassword,
		"slack_url": slack.URL, "slack_bot_token": simulator.SlackBotToken, "slack_app_token": simulator.SlackAppToken, "slack_team": simulator.SlackTeam,
		"ntfy_url": ntfy.URL, "ntfy_token": simulator.NtfyToken,
		"helpdesk_url": helpdesk.URL, "helpdesk_user": simulator.HelpdeskUser, "helpdesk_token": simulator.HelpdeskToken,
	}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func seed(stripe *simulator.Stripe, charges []string) error {
	for _, charge := range charges {
		id, rest, _ := strings.Cut(charge, "=")
		amount, currency, ok := strings.Cut(rest, ":")
		if !ok || id == "" {
			return cli.Usagef("--charge %q: write it as ch_1=500.00:USD", charge)
		}
		money, err := action.ParseMoney(amount, currency)
		if err != nil {
			return cli.Usagef("--charge %q: %v", charge, err)
		}
		stripe.AddCharge(id, money.Minor, money.Currency)
	}
	stripe.AddPaymentMethod("cus_1", "pm_1", simulator.CardSucceeds)
	stripe.AddPaymentMethod("cus_1", "pm_declined", simulator.CardDeclines)
	stripe.AddPaymentMethod("cus_1", "pm_authenticate", simulator.CardNeedsAuthentication)
	stripe.AddAccount("acct_1")
	return nil
}
