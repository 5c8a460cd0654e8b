// Countersign-gateway serves the approvers' page, and remote agents. It holds no provider's key, and has no authority of its own.
package main

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/gateway"
	"countersign/internal/request/wire"
)

func main() { os.Exit(cli.Run(newRoot(), os.Args[1:])) }

func newRoot() *cobra.Command {
	var address, certFile, keyFile string
	root := &cobra.Command{
		Use: "countersign-gateway --listen ADDR [--cert FILE --key FILE]", Short: "Serve the approvers' page, and remote agents", Args: cobra.NoArgs,
		Long: `Serve the page on which approvers use their passkeys, and /v1 and /mcp for
remote agents and launchers, until stopped.

Run it as the account that [gateway] names in the broker's config. It passes each
token, sign-in and approval to the broker, which verifies them. COUNTERSIGN_DIR
names the broker's public directory (default /run/countersign).

Without --cert it speaks plain HTTP, which suits localhost, or a TLS proxy or a
tunnel on this host. A renewed certificate is picked up within a minute.`,
		Example: `  countersign-gateway --listen 127.0.0.1:8470
  countersign-gateway --listen :8443 --cert fullchain.pem --key privkey.pem`,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.Flags().StringVar(&address, "listen", "", "the `address` and port to answer on (required)")
	root.Flags().StringVar(&certFile, "cert", "", "a PEM `file` with the certificate and its chain")
	root.Flags().StringVar(&keyFile, "key", "", "a PEM `file` with the certificate's key")
	_ = root.MarkFlagRequired("listen") // The flag exists.
	root.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return cli.Usagef("--listen takes an address and a port, such as 127.0.0.1:8470")
		}
		if (certFile == "") != (keyFile == "") {
			return cli.Usagef("give both --cert and --key, or neither")
		}
		var certificate *gateway.Certificate
		if certFile != "" {
			certificate, err = gateway.LoadCertificate(certFile, keyFile)
		}
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf("%w; choose another --listen", err)
		}
		slog.SetDefault(slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil)))
		if certificate == nil && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			slog.Warn("this is plain HTTP beyond loopback, so sessions travel in the clear unless only a TLS proxy can reach it")
		}
		signal.Ignore(syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
		defer stop()
		slog.Info("ready", "listen", listener.Addr().String(), "tls", certificate != nil)
		return gateway.Serve(ctx, listener, gateway.New(gateway.Broker(wire.Dir()), gateway.EntranceTo(wire.Dir()), cmd.Version), certificate)
	}
	return root
}
