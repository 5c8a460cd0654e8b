package stripe

import (
	"fmt"

	"countersign/internal/request"

	sdk "github.com/stripe/stripe-go/v76"
)

// platformPays is the caution on a refund that a Connect platform bears alone, and the flag of a grant that lifts it.
const platformPays = "platform_pays"

// showPayer adds to the plan of a refund who bears it, if Connect is involved.
// No refund is sent with reverse_transfer or refund_application_fee, so none takes money from another account.
func showPayer(plan *request.Plan, ch *sdk.Charge) {
	show := func(label, value string) {
		plan.Preview = append(plan.Preview, request.Field{Label: label, Value: value})
	}
	fee := money(ch.ApplicationFeeAmount, ch.Currency)
	seller := sellerOf(ch)
	switch {
	case seller != "":
		// guard "stripe: a refund that the platform pays needs a person"
		plan.Cautions = []string{platformPays}
		plan.Summary += ", paid by the platform and not by " + seller
		show("Who pays", "the platform, from its own balance; nothing is taken back from "+seller)
	case fee.Minor > 0: // A direct charge, read with the connected account's own key.
		show("Who pays", "this account, from its own balance")
	case ch.SourceTransfer != nil:
		show("Who paid the charge", fmt.Sprintf("another Stripe account, by transfer %s, and not a customer", safeCode(ch.SourceTransfer.ID)))
	}
	if fee.Minor > 0 {
		show("Application fee", fmt.Sprintf("%s, which this refund does not return", fee))
	}
}

// sellerOf names the connected account that a platform's charge was for, or returns "" if there is no sign of one.
func sellerOf(ch *sdk.Charge) string {
	switch {
	case ch.TransferData != nil && ch.TransferData.Destination != nil:
		return "connected account " + safeCode(ch.TransferData.Destination.ID)
	case ch.OnBehalfOf != nil:
		return "connected account " + safeCode(ch.OnBehalfOf.ID)
	case ch.TransferData != nil, ch.Transfer != nil, ch.TransferGroup != "": // A group marks separate charges and transfers.
		return "any connected account"
	}
	return ""
}
