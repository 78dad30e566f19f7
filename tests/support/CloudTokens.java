import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler;

/** Takes the tests' JWT out of a token in AWS's or Google's form, and has Kafka's own validator check it. */
public final class CloudTokens extends OAuthBearerValidatorCallbackHandler {
    private static final Pattern OF_AWS =
            Pattern.compile("https://kafka\\.[-a-z0-9]+\\.amazonaws\\.com/\\?Action=kafka-cluster%3AConnect&.*X-Amz-Security-Token=([^&]+).*");

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback given) {
                validate(given);
            } else {
                super.handle(new Callback[] {callback});
            }
        }
    }

    private void validate(OAuthBearerValidatorCallback given) throws IOException, UnsupportedCallbackException {
        OAuthBearerValidatorCallback inner = new OAuthBearerValidatorCallback(unwrapped(given.tokenValue()));
        super.handle(new Callback[] {inner});
        if (inner.token() == null) {
            given.error(inner.errorStatus(), null, null);
        } else {
            given.token(inner.token());
        }
    }

    private static String unwrapped(String token) {
        String[] parts = token.split("\\.");
        String first = decoded(parts[0]);
        Matcher address = OF_AWS.matcher(first);
        if (address.matches()) {
            return address.group(1);
        }
        boolean isGoogles = first.contains("GOOG_OAUTH2_TOKEN") && decoded(parts[1]).contains("@");
        return isGoogles ? decoded(parts[2]) : token;
    }

    private static String decoded(String text) {
        try {
            return new String(Base64.getUrlDecoder().decode(text), StandardCharsets.UTF_8);
        } catch (IllegalArgumentException notBase64) {
            return "";
        }
    }
}
