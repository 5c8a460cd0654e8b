package main

import (
	"context"

	"github.com/spf13/cobra"

	"countersign/internal/text/display"
	"countersign/pkg/client"
)

func receiptCommand(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:   "receipt ID",
		Short: "Print the signed receipt of one of your finished requests",
		Long: `Print the signed receipt of one of your finished requests, as JSON.

Anyone with broker.pub can check it. Exits 0 whatever the request's outcome was.`,
		Example: "  countersign-request receipt ID > receipt.json\n  countersign-verify receipt receipt.json --key broker.pub",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), patience)
			defer cancel()
			receipt, err := c.Receipt(ctx, args[0])
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(append(display.JSON(receipt), '\n'))
			return err
		},
	}
}
