"""Who may do what. An identity has only the roles that the stacks assigned, and no owner has a right to data."""

import base64
import json
import re
import time

from tests.simcloud.web import Refusal, Response

USER = "11111111-1111-1111-1111-111111111111"
TENANT = "22222222-2222-2222-2222-222222222222"
BLOBS, SECRETS = "Microsoft.Storage/storageAccounts/blobServices/containers/blobs", "Microsoft.KeyVault/vaults/secrets"
READER, CONTRIBUTOR = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1", "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
BUILT_IN = {
    READER: [f"{BLOBS}/read"],
    CONTRIBUTOR: [f"{BLOBS}/{verb}" for verb in ("read", "write", "delete")],
    "b86a8fe4-44ce-4948-aee5-eccb2c155cd7": [
        f"{SECRETS}/{verb}" for verb in ("getSecret/action", "setSecret/action", "delete", "purge/action")
    ],
}


class Access:
    def __init__(self, cloud):
        self._cloud = cloud
        self.denied = set()
        """Actions that the user lacks. They have every other."""
        self.disabled_apis = set()
        self.used = set()
        """The actions that the user has needed."""
        self.refuses_tokens = False

    @staticmethod
    def token(principal, audience):
        claims = json.dumps({"oid": principal, "tid": TENANT, "aud": audience.rstrip("/")}).encode()
        return f"token-of-the.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signed"

    def token_reply(self, principal, audience):
        expiry = {"expires_on": str(int(time.time()) + 3600), "expires_in": "3600"}
        return Response.json({"access_token": self.token(principal, audience), "resource": audience, **expiry})

    def who(self, request, audience):
        found = re.fullmatch(r"token-of-the\.(.+)\.signed", request.token)
        claims = json.loads(base64.urlsafe_b64decode(found[1] + "==")) if found else {}
        if claims.get("aud") != audience or self.refuses_tokens:
            raise Refusal(401, "The access token is invalid.", "InvalidAuthenticationToken")
        return claims["oid"]

    def nickname(self, principal):
        identities = self._cloud.of_kind("UserAssignedIdentity").values()
        return next((found["name"].split("-")[-2] for found in identities if found["principalId"] == principal), "user")

    def require_api(self, namespace):
        if namespace in self.disabled_apis:
            message = f"The subscription is not registered to use namespace '{namespace}'."
            raise Refusal(409, message, "MissingSubscriptionRegistration")

    def require(self, who, action, scope, on_data=False):
        if who == USER and not on_data:
            self.used.add(action)
        if action in self.denied if who == USER and not on_data else action not in self._granted(who, scope, on_data):
            message = f"The client '{who}' does not have authorization to perform action '{action}' over '{scope}'."
            raise Refusal(403, message, "AuthorizationFailed")

    def _granted(self, who, scope, on_data):
        roles = dict(BUILT_IN) if on_data else {}
        for role in self._cloud.of_kind("RoleDefinition").values():
            listed = (permission.get("dataActions" if on_data else "actions", []) for permission in role["permissions"])
            roles[role["roleDefinitionId"]] = [action for actions in listed for action in actions]
        return {
            action
            for assignment in self._cloud.of_kind("RoleAssignment").values()
            if assignment["principalId"] == who and f"{scope}/".lower().startswith(f"{assignment['scope']}/".lower())
            for action in roles.get(assignment["roleDefinitionId"].rpartition("/")[2], ())
        }
